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

// An initramfs that has not been used for this long belongs to an old kernel or an old qubicle.
const staleAfter = 14 * 24 * time.Hour

// initramfs returns the path of a cached archive that holds the modules, and this program
// as /init.
func initramfs(modules []string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	files, key := append([]string{self}, modules...), sha256.New()
	for _, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(key, file, info.Size(), info.ModTime().UnixNano())
	}
	path := filepath.Join(xdg.Cache(), fmt.Sprintf("initramfs-%.8x", key.Sum(nil)))
	if os.Chtimes(path, time.Time{}, time.Now()) == nil {
		return path, nil
	}

	var archive cpio
	archive.add("dev", 0o40755, nil)
	for i, file := range files {
		content, err := readUncompressed(file)
		if err != nil {
			return "", fmt.Errorf("cannot read %s: %w", file, err)
		}
		name := fmt.Sprintf("%02d.ko", i) // the order to load them in
		if i == 0 {
			name = "init"
		}
		archive.add(name, 0o100755, content)
	}
	archive.add("TRAILER!!!", 0, nil)
	return path, writeCache(path, archive.Bytes())
}

func readUncompressed(file string) ([]byte, error) {
	if program := map[string]string{".xz": "xz", ".zst": "zstd", ".gz": "gzip"}[filepath.Ext(file)]; program != "" {
		return exec.Command(program, "-dc", file).Output()
	}
	return os.ReadFile(file)
}

// writeCache writes an archive atomically, because several runs may write it at once. It
// also removes stale archives.
func writeCache(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	old, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "initramfs-*"))
	for _, file := range old {
		if info, err := os.Stat(file); err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.Remove(file)
		}
	}
	f, err := os.CreateTemp(filepath.Dir(path), "initramfs-new-")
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

// cpio writes the "newc" format, which is the one that Linux unpacks.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode int, content []byte) {
	c.WriteString("070701")
	for _, field := range []int{c.Len(), mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
