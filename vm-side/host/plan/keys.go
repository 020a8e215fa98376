package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/pattern"
	"qubicle/internal/plaintext"
	"qubicle/vm-side/private"
)

// knownKeys are the keys to models that this user is known to have.
type knownKeys []string

const (
	// minKey keeps a placeholder such as "none" from being found in every text.
	minKey = 8
	// maxKeyFile is more than any file of one key holds.
	maxKeyFile = 8 << 10
)

// findKeys returns the keys in this process's environment, and in the configuration's key files.
func findKeys(files []string) (keys knownKeys) {
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); private.IsKeyVariable(name) {
			keys = append(keys, strings.TrimSpace(value))
		}
	}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Size() <= maxKeyFile {
			text, _ := os.ReadFile(file) // the gateway reports one that cannot be read
			keys = append(keys, strings.TrimSpace(plaintext.Clean(text)))
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return len(key) < minKey })
}

// providersKey matches the keys that Anthropic and OpenAI issue.
var providersKey = pattern.Lazy(`sk-(ant-[a-z]+[0-9]+|proj|svcacct|admin)-[\w-]{40}`)

// areIn reports whether text holds one of the keys, or something that can only be such a key.
func (keys knownKeys) areIn(text string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(text, key) }) ||
		strings.Contains(text, "sk-") && providersKey().MatchString(text)
}

// assignment matches a name that is given a long value, and not one that only refers to a variable.
var assignment = pattern.Lazy(`(\w+)["']?[ \t]*[:=][ \t]*["'][\w-]{12}|export (\w+)=[\w-]{12}`)

// setsKey reports whether a file of settings gives a value to a key.
func setsKey(name, text string) bool {
	if filepath.Ext(name) == ".md" { // instructions may show an example
		return false
	}
	return slices.ContainsFunc(assignment().FindAllStringSubmatch(text, -1), func(match []string) bool {
		return private.IsKeyVariable(match[1]+match[2]) || strings.HasSuffix(strings.ToLower(match[1]), "apikey")
	})
}
