// Package fsutil holds the file operations that package os lacks.
package fsutil

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Within reports whether the clean path is dir or lies below it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Overlap reports whether one of two clean paths is the other or lies below it.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// Real resolves the links in an absolute path, even if what they lead to does
// not exist yet.
func Real(path string) string { return Resolve(path, func(string) {}) }

// Resolve is like Real, and also calls visit with every path that it passes through.
func Resolve(path string, visit func(string)) string {
	const maxLinks = 40 // as in the kernel
	resolved, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		visit(next)
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved
}

// Exists reports whether there is anything at path, a dangling link included.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Identity returns an identifier for a file that survives a rename and that no later file
// shares. It is empty if the file system does not record creation times.
func Identity(path string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return ""
	}
	return fmt.Sprintf("%d-%d.%d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

// WriteAtomic replaces path with a private file that holds data. After a crash
// the file is wholly old or wholly new. Writers must not run concurrently.
func WriteAtomic(path string, data []byte) error {
	temp := path + ".new"
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// RemoveAll is os.RemoveAll that also gets through read-only folders, such as
// Go's module cache. It follows no link.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	if root, err := os.OpenRoot(dir); err == nil {
		makeWritable(root)
	}
	return os.RemoveAll(dir)
}

// makeWritable makes every folder below root writable, and closes root.
func makeWritable(root *os.Root) {
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return
	}
	names, _ := dir.Readdirnames(-1)
	dir.Close()
	for _, name := range names {
		if info, err := root.Lstat(name); err != nil || !info.IsDir() {
			continue
		}
		_ = root.Chmod(name, 0o700) // the removal that follows reports what stays
		if sub, err := root.OpenRoot(name); err == nil {
			makeWritable(sub)
		}
	}
}

// Touch makes a private, empty file, and the folders above it. It leaves alone whatever is at path already.
func Touch(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if os.IsExist(err) {
		return nil
	}
	f.Close()
	return err
}
