package trust

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"qubicle/internal/fsutil"
)

func contentFile(path string, content []byte) string {
	return markFile(path+"\x00"+string(content)) + ".content"
}

// MarkContent records that a command has replaced a file's content, without a review. It must come before the write.
func MarkContent(path string, before, after []byte) error {
	if before := OwnContent(path, before); !bytes.Equal(before, after) {
		return errors.Join(os.MkdirAll(stateDir(), 0o700), fsutil.WriteAtomic(contentFile(path, after), before))
	}
	return nil
}

// OwnContent returns what a file held before commands changed it, or else content itself.
func OwnContent(path string, content []byte) []byte {
	before, err := os.ReadFile(contentFile(path, content))
	if errors.Is(err, fs.ErrNotExist) {
		return content
	}
	return before
}
