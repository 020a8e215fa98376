package private

import (
	"slices"
	"strings"

	"qubicle/internal/pattern"
)

// keyVariable matches a provider's or an agent's name and then a word for a secret. Google's name
// alone is not enough, since it has keys for much besides models.
var keyVariable = pattern.Lazy(`(?i)(^|_)(ANTHROPIC|CLAUDE|OPENAI|CHATGPT|CODEX|GEMINI|OPENCODE|OPENROUTER|BEDROCK|GOOGLE_(AI|GENAI|GENERATIVE|VERTEX))(_\w+)?_(API)?(KEY|TOKEN|SECRET|HEADERS)(_?[0-9]+)?$` +
	`|^(GOOGLE_(CLOUD_)?(API_KEY|ACCESS_TOKEN)|AWS_BEARER_TOKEN_BEDROCK|CLOUDSDK_AUTH_ACCESS_TOKEN|OPENCODE_AUTH_CONTENT)$`)

// IsKeyVariable reports whether people keep a key to models in a variable of this name.
func IsKeyVariable(name string) bool {
	// Most names end otherwise, and then the pattern need not be compiled.
	upper := strings.ToUpper(name)
	return slices.ContainsFunc([]string{"KEY", "TOKEN", "SECRET", "HEADERS", "AUTH_CONTENT"}, func(word string) bool { return strings.Contains(upper, word) }) &&
		keyVariable().MatchString(name)
}

// WithoutKeys returns the entries of env that hold no key to models.
func WithoutKeys(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return IsKeyVariable(name)
	})
}
