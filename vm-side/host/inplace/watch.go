package inplace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
)

// Watcher reports changes to the entries of folders. It is not safe for concurrent use, except for Wait.
type Watcher struct {
	file *os.File
	fd   int
	// paths has the folder of each watch.
	paths  map[int32]string
	buffer []byte
	// Blind is set once a folder could not be watched. Any change may then go unreported.
	Blind bool
}

// NewWatcher returns a Watcher that watches nothing yet.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, failure.Hint(fmt.Errorf("cannot watch the project: %w", err), "raise fs.inotify.max_user_instances with sysctl, or stop other sessions")
	}
	return &Watcher{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, paths: map[int32]string{}, buffer: make([]byte, 64<<10)}, nil
}

// Add watches a folder for entries that come, go or change their mode. With writes, it also
// reports the files that are written in place.
func (w *Watcher) Add(path string, writes bool) {
	var mask uint32 = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_MASK_ADD
	if writes {
		mask |= unix.IN_CLOSE_WRITE
	}
	watch, err := unix.InotifyAddWatch(w.fd, path, mask)
	if err == nil {
		w.paths[int32(watch)] = path
	}
	w.Blind = w.Blind || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM)
}

// Wait returns when Read has something to report, or false after Close.
func (w *Watcher) Wait() bool {
	raw, err := w.file.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		pending, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return pending > 0 || err != nil
	}) == nil
}

// Read calls each for the changes so far, and does not wait. The path is empty if some were lost.
func (w *Watcher) Read(each func(path string, isFolder bool)) {
	for range 64 { // a busy sandbox must not keep us here
		n, err := unix.Read(w.fd, w.buffer)
		if err != nil {
			return
		}
		for events := w.buffer[:n]; len(events) > 0; {
			watch, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])
			events = events[end:]
			each(filepath.Join(w.paths[watch], name), mask&unix.IN_ISDIR != 0 || name == "")
			if mask&unix.IN_IGNORED != 0 {
				delete(w.paths, watch)
			}
		}
	}
	each("", true)
}

// Close ends Wait.
func (w *Watcher) Close() { w.file.Close() }
