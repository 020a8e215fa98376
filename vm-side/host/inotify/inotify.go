// Package inotify reports changes to the entries of folders.
package inotify

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Watcher has folders, each with a T that says what it is watched for.
type Watcher[T any] struct {
	file *os.File
	fd   int
	// IsBlind is set once a folder could not be watched. Any change may then go unreported.
	IsBlind atomic.Bool
	buffer  []byte

	mu      sync.Mutex
	watches map[int32]T
}

// New returns a Watcher with no folders.
func New[T any]() *Watcher[T] {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	w := &Watcher[T]{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, watches: map[int32]T{}, buffer: make([]byte, 64<<10)}
	w.IsBlind.Store(err != nil)
	return w
}

// Add watches a folder, if it exists.
func (w *Watcher[T]) Add(path string, what T) {
	if w.IsBlind.Load() {
		return
	}
	const mask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
	watch, err := unix.InotifyAddWatch(w.fd, path, mask)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		w.IsBlind.Store(true)
	} else if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.watches[int32(watch)] = what
	}
}

// Wait returns when Read has something to report, or after timeout. A blind one takes a second.
func (w *Watcher[T]) Wait(timeout time.Duration) {
	raw, err := w.file.SyscallConn()
	if w.IsBlind.Load() || err != nil || w.file.SetReadDeadline(time.Now().Add(timeout)) != nil {
		time.Sleep(time.Second)
		return
	}
	_ = raw.Read(func(fd uintptr) bool { // it ends at the deadline too
		pending, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return pending > 0 || err != nil
	})
}

// Read calls each for the changes so far, and lost if some were not reported. It does not wait.
func (w *Watcher[T]) Read(lost func(), each func(at T, name string, isFolder bool)) {
	for i := 0; w != nil; i++ {
		n, err := unix.Read(w.fd, w.buffer)
		if err != nil {
			return
		} else if i == 64 { // a busy sandbox must not keep us here
			lost()
			return
		}
		for events := w.buffer[:n]; len(events) > 0; {
			watch, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])
			events = events[end:]
			switch at, known := w.watches[watch]; {
			case mask&unix.IN_Q_OVERFLOW != 0:
				lost()
			case mask&unix.IN_IGNORED != 0:
				delete(w.watches, watch)
			case known && name != "":
				each(at, name, mask&unix.IN_ISDIR != 0)
			}
		}
	}
}

// Close does not wait for the kernel, which takes a moment to drop the watches.
func (w *Watcher[T]) Close() {
	w.fd = -1
	go w.file.Close()
}
