package microvm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"qubicle/internal/xdg"
)

// A file that has not been used for this long belongs to an old kernel or an old qubicle.
const staleAfter = 14 * 24 * time.Hour

// cached returns the path of a file that produce makes from sources, and calls that only if they have changed.
func cached(kind string, sources []string, produce func() ([]byte, error)) (string, error) {
	key := sha256.New()
	for _, file := range sources {
		info, err := os.Stat(file)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(key, file, info.Size(), info.ModTime().UnixNano())
	}
	path := filepath.Join(xdg.Cache(), fmt.Sprintf("%s-%.8x", kind, key.Sum(nil)))
	if os.Chtimes(path, time.Time{}, time.Now()) == nil {
		return path, nil
	}
	content, err := produce()
	if err != nil {
		return "", err
	}
	return path, writeCache(kind, path, content)
}

// writeCache writes atomically, because several runs may write a file at once. It also removes stale files of the kind.
func writeCache(kind, path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	old, _ := filepath.Glob(filepath.Join(filepath.Dir(path), kind+"-*"))
	for _, file := range old {
		if info, err := os.Stat(file); err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.Remove(file)
		}
	}
	f, err := os.CreateTemp(filepath.Dir(path), kind+"-new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	err = errors.Join(err, f.Sync(), f.Close())
	if err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// uncompress returns other data as it is.
func uncompress(data []byte) ([]byte, error) {
	for magic, program := range map[string]string{"\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd", "\x1f\x8b": "gzip"} {
		if bytes.HasPrefix(data, []byte(magic)) {
			cmd := exec.Command(program, "-dc")
			cmd.Stdin = bytes.NewReader(data)
			return cmd.Output()
		}
	}
	return data, nil
}
