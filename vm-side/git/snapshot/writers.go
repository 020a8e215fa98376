package snapshot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// HasWriter reports whether a program has the file fd open or mapped for writing. The file's stamp cannot
// be relied on then, because only the first write to a mapped page sets the change time.
//
// It asks for a read lease, which the kernel grants only on a file without writers. Where there are no
// leases, as under gVisor or for a file of another user, it looks at the processes' descriptors instead.
func (f *Folder) HasWriter(fd int) bool {
	switch _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); {
	case err == nil:
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing the file does that too
		return false
	case errors.Is(err, unix.EAGAIN) && !isRemote(fd):
		return true
	}
	return f.written.has(fd)
}

// IsBeingWritten is HasWriter for the file with this name.
func (f *Folder) IsBeingWritten(name string) bool {
	fd, _, err := f.OpenRegular(name)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return f.HasWriter(fd)
}

// HasWriterIn reports whether one of the listed files is being written, as the folder at root has it.
func (l *Listing) HasWriterIn(root string) bool {
	folder, err := OpenFolder(root)
	if err != nil {
		return true
	}
	defer folder.Close()
	readErr := l.buffer.Flush()
	for r := range l.records(&readErr) {
		if folder.IsBeingWritten(r.path()) {
			return true
		}
	}
	return readErr != nil
}

// openFiles has the files that the processes in view had open for writing a moment ago.
type openFiles struct {
	mu     sync.Mutex
	listed time.Time
	took   time.Duration
	files  map[[2]uint64]bool
}

func (o *openFiles) has(fd int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.listed) > 2*o.took { // so that many files do not each cost a listing
		o.list()
	}
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && o.files[[2]uint64{stat.Dev, stat.Ino}]
}

func (o *openFiles) list() {
	began := time.Now()
	o.files = map[[2]uint64]bool{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is valid
	for _, path := range descriptors {
		info, _ := os.ReadFile(strings.Replace(path, "/fd/", "/fdinfo/", 1)) // it may have been closed
		_, rest, _ := strings.Cut(string(info), "flags:")
		var flags int
		var stat unix.Stat_t
		if _, err := fmt.Sscanf(rest, "%o", &flags); err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY && unix.Stat(path, &stat) == nil {
			o.files[[2]uint64{stat.Dev, stat.Ino}] = true
		}
	}
	o.listed, o.took = time.Now(), time.Since(began)
}

// isRemote reports whether a file is on a file system that refuses leases for reasons of its own.
func isRemote(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil &&
		slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, uint32(stat.Type))
}
