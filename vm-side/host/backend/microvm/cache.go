package microvm

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"time"

	"qubicle/internal/cache"
	"qubicle/internal/failure"
)

// policy takes a file that has not been used for two weeks to belong to an old kernel or an old qubicle.
var policy = cache.Policy{MaxAge: 14 * 24 * time.Hour, Durable: true}

// cached returns the path of a file that produce makes from sources, and calls that only if they have changed.
func cached(kind string, sources []string, produce func() ([]byte, error)) (string, error) {
	key := []any{kind}
	for _, file := range sources {
		info, err := os.Stat(file)
		if err != nil {
			return "", err
		}
		key = append(key, file, info.Size(), info.ModTime().UnixNano())
	}
	entry := policy.For("vm", key...)
	if entry.MarkUsed() {
		return entry.Path, nil
	}
	content, err := produce()
	if err != nil {
		return "", err
	}
	return entry.Path, entry.Save(content)
}

// uncompress returns other data as it is.
func uncompress(data []byte) ([]byte, error) {
	for magic, program := range map[string]string{"\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd", "\x1f\x8b": "gzip"} {
		if bytes.HasPrefix(data, []byte(magic)) {
			cmd := exec.Command(program, "-dc")
			if cmd.Err != nil {
				return nil, failure.Hint(cmd.Err, "install %s, with which your kernel's files are compressed", strings.Replace(program, "xz", "xz-utils or xz", 1))
			}
			cmd.Stdin = bytes.NewReader(data)
			return cmd.Output()
		}
	}
	return data, nil
}
