// Package fsutil holds the file operations that package os lacks.
package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Within reports whether the clean path is dir or lies below it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Real resolves the links in an absolute path, even if what they lead to does
// not exist yet.
func Real(path string) string { return Resolve(path, func(string) {}) }

// Resolve is Real, and calls visit with every place that it passes.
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
		if links++; filepath.IsAbs(target) {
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

// WriteAtomic replaces path with a private file that holds data. After a crash
// the file is wholly old or wholly new. Writers must not run concurrently.
func WriteAtomic(path string, data []byte) error {
	temp := path + ".new"
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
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
		unlock(root)
	}
	return os.RemoveAll(dir)
}

// unlock makes every folder below root writable, and closes root.
func unlock(root *os.Root) {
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
			unlock(sub)
		}
	}
}

// ErrLocked is returned by TryLock when another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// Lock waits for an exclusive lock on an existing file or folder. The lock ends
// when the file is closed or the process dies, so it cannot go stale.
func Lock(path string) (*os.File, error) { return lock(path, syscall.LOCK_EX) }

// TryLock is Lock without the wait.
func TryLock(path string) (*os.File, error) { return lock(path, syscall.LOCK_EX|syscall.LOCK_NB) }

// Held reports whether some process has the lock on path.
func Held(path string) bool {
	f, err := lock(path, syscall.LOCK_SH|syscall.LOCK_NB)
	if err == nil {
		f.Close()
	}
	return errors.Is(err, ErrLocked)
}

func lock(path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}

// Owned reports whether f belongs to our user.
func Owned(f *os.File) bool {
	var stat syscall.Stat_t
	return syscall.Fstat(int(f.Fd()), &stat) == nil && int(stat.Uid) == os.Getuid()
}

// Slot takes one of count locks named after path, or returns ErrLocked. That
// caps something across processes with no daemon and no state to go stale.
func Slot(path string, count int) (*os.File, error) {
	for i := range count {
		name := path + "." + strconv.Itoa(i)
		if err := Touch(name); err != nil {
			return nil, err
		}
		if f, err := TryLock(name); !errors.Is(err, ErrLocked) {
			return f, err
		}
	}
	return nil, ErrLocked
}

// Touch makes a private, empty file, and the folders above it.
func Touch(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}
