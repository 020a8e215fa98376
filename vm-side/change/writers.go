package change

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/vm-side/git/snapshot"

	"golang.org/x/sys/unix"
)

// awaitWriters waits until no program has the file open for writing, and returns false after writerTimeout.
func (w writer) awaitWriters(name string) bool {
	fd, err := w.folder.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return true // it is a link, or it is gone
	}
	defer unix.Close(fd)
	for deadline := time.Now().Add(writerTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if !w.open.hasWriter(fd) {
			return true
		}
	}
	return false
}

// openFiles has the files that the processes in view had open for writing a moment ago.
type openFiles struct {
	listed time.Time
	took   time.Duration
	files  map[[2]uint64]bool
}

// hasWriter asks for a read lease, which the kernel grants only on a file without writers. Where there
// are no leases, as under gVisor or for a file of another user, it looks at the processes instead.
func (o *openFiles) hasWriter(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil || errors.Is(err, unix.EAGAIN) && !isRemote(fd) {
		return err != nil
	}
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

// IsOpen reports whether a program has a file open for writing.
func IsOpen(folder *snapshot.Folder, name string) bool {
	fd, _, err := folder.OpenRegular(name)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return new(openFiles).hasWriter(fd)
}
