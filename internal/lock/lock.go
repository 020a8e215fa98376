// Package lock provides file locks between our processes. The kernel releases a lock when its file
// is closed or its process dies, so a lock cannot go stale.
package lock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"qubicle/internal/xdg"
)

// ErrTaken means that another process holds the lock.
var ErrTaken = errors.New("locked by another process")

// Wait takes the lock on an existing file or folder, as soon as it is free.
func Wait(path string) (*os.File, error) { return take(path, 0, syscall.LOCK_EX) }

// Share is like Wait, but takes a shared lock, which other readers may hold too.
func Share(path string) (*os.File, error) { return take(path, 0, syscall.LOCK_SH) }

// Try is like Wait, but returns ErrTaken if the lock is not free.
func Try(path string) (*os.File, error) { return take(path, 0, syscall.LOCK_EX|syscall.LOCK_NB) }

// Held reports whether some process has the lock on path.
func Held(path string) bool {
	f, err := take(path, 0, syscall.LOCK_SH|syscall.LOCK_NB)
	if err == nil {
		f.Close()
	}
	return errors.Is(err, ErrTaken)
}

// Slot takes one of count locks with that name, or returns ErrTaken.
func Slot(name string, count int) (*os.File, error) {
	if err := os.MkdirAll(xdg.Locks(), 0o700); err != nil {
		return nil, err
	}
	for i := range count {
		if f, err := take(SlotPath(name, i), os.O_CREATE, syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, ErrTaken) {
			return f, err
		}
	}
	return nil, ErrTaken
}

// SlotPath returns the file of one of Slot's locks.
func SlotPath(name string, i int) string { return filepath.Join(xdg.Locks(), name+"."+strconv.Itoa(i)) }

func take(path string, flags, how int) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrTaken
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}
