// Package room keeps a run on Qubes OS from writing more than its disposable can hold.
//
// A disposable's root file system is a snapshot whose changes go to a smaller volume. The file
// system does not know that, and the kernel destroys it when the volume is full. So we allocate
// the free space that is not really there. Allocating writes no data, and the run then meets an
// ordinary full disk.
package room

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/failure"
)

const (
	// Qubes' initramfs makes the snapshot if the first of these is 1, and the second is the size of its store.
	rootIsReadOnly = "/sys/block/xvda/ro"
	storeSectors   = "/sys/block/xvdc/xvdc2/size"

	maxMargin = 1 << 30
)

// Guard holds the space that a run must not use. A nil Guard does nothing.
type Guard struct {
	dir string
	// room is what the run may write. reserve is given up so that its work can be collected.
	room int64
	// limited is set if room is the profile's disk.
	limited         bool
	filler, reserve *os.File
}

// New guards the file system of dir. It returns nil unless that is the snapshot, or private is set.
// Any other file system must be no larger than limit, unless that is zero.
func New(dir string, private bool, limit int64) (*Guard, error) {
	capacity := readNumber(storeSectors) * 512
	if !private && (readNumber(rootIsReadOnly) != 1 || capacity == 0 || device(dir) != device("/")) {
		return nil, checkSize(dir, limit)
	}
	if private {
		capacity = 0
	}
	g := &Guard{dir: dir}
	free := g.free()
	var reserve int64
	g.room, reserve = divide(free, capacity, limit)
	g.limited = g.room == limit
	var errs [2]error
	g.filler, errs[0] = allocate(dir, free-g.room-reserve)
	g.reserve, errs[1] = allocate(dir, reserve)
	if err := errors.Join(errs[:]...); err != nil {
		g.Close()
		return nil, fmt.Errorf("cannot set disk space aside: %w", err)
	}
	return g, nil
}

// divide returns the run's room and the reserve. Capacity is the size of the snapshot's store. It and limit may be zero.
func divide(free, capacity, limit int64) (room, reserve int64) {
	usable := free
	if capacity > 0 { // the journal, and files that are changed in place, also take room in the store
		usable = min(free, capacity-min(capacity/10, maxMargin))
	}
	reserve = min(usable/10, maxMargin)
	return min(usable-reserve, cmp.Or(limit, usable)), reserve
}

// checkSize reads a disk limit back from the file system.
func checkSize(dir string, limit int64) error {
	var stat unix.Statfs_t
	if limit == 0 || unix.Statfs(dir, &stat) == nil && int64(stat.Blocks)*stat.Bsize <= limit {
		return nil
	}
	return failure.Hint(fmt.Errorf("nothing here can enforce disk, because the file system of %s is larger than %s", filepath.Dir(dir), config.Size(limit)),
		"use --layer vm, or set TMPDIR to a file system of that size, or remove disk from the profile")
}

func readNumber(path string) int64 {
	text, _ := os.ReadFile(path) // it exists only under Xen
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return n
}

func device(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // both folders exist
	return stat.Dev
}

func allocate(dir string, size int64) (*os.File, error) {
	file, err := os.OpenFile(filepath.Clean(dir), unix.O_TMPFILE|os.O_WRONLY, 0)
	if err == nil && size > 0 {
		err = unix.Fallocate(int(file.Fd()), 0, 0, size)
	}
	return file, err
}

func (g *Guard) free() int64 {
	var stat unix.Statfs_t
	_ = unix.Statfs(g.dir, &stat) // a failure counts as a full disk
	return int64(stat.Bavail) * stat.Bsize
}

// Full returns an error if the run has used up its room.
func (g *Guard) Full() error {
	if g == nil || g.free() > g.room/100 {
		return nil
	}
	return g.Explain(errors.New("the disposable's disk is full"))
}

// Explain adds the limit and its cure to an error.
func (g *Guard) Explain(err error) error {
	if g == nil {
		return err
	}
	if g.limited {
		return failure.Hint(err, "raise disk in the profile, which is %s", config.Size(g.room))
	}
	return failure.Hint(err, "a run has %d MiB here; for more, set workspace to private and raise private_gib in dom0's pillar", g.room>>20)
}

// Watch returns the error of Full once there is one, or nil when ctx ends.
func (g *Guard) Watch(ctx context.Context) error {
	for g != nil && ctx.Err() == nil {
		if err := g.Full(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
	return nil
}

// Release makes room for collecting the work.
func (g *Guard) Release() {
	if g != nil {
		g.reserve.Close()
	}
}

// Close gives all the space back.
func (g *Guard) Close() {
	if g != nil {
		g.filler.Close()
		g.reserve.Close()
	}
}
