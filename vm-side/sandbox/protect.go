package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
)

// Protection has the paths in a writable folder that the job must not change.
// Init mounts them, not bubblewrap. Bubblewrap takes only 9,000 arguments, cannot
// mount on a link, and would follow a link that another sandbox has just put in
// a path's place to any file of the host.
type Protection struct {
	Root exact.String `json:"root"`
	// ReadOnly paths cannot be changed, and Hidden ones cannot be read either. Both
	// are relative to Root. The folders above them cannot be renamed or removed.
	ReadOnly exact.List `json:"read_only,omitempty"`
	Hidden   exact.List `json:"hidden,omitempty"`
	// MayBeGone skips the paths that no longer exist. The caller then has to notice those that come back.
	MayBeGone bool `json:"may_be_gone,omitempty"`
}

// mountCapabilities let Init mount and set its network up, and then give up every capability. An overlay needs
// CAP_DAC_OVERRIDE for its work folder.
var mountCapabilities = []string{"--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_SYS_CHROOT", "--cap-add", "CAP_NET_ADMIN", "--cap-add", "CAP_SETPCAP"}

const cannotProtect = "cannot make held paths read-only"

// mount makes the job's own mounts for the calling thread and all that it starts.
func (job Job) mount() (p *protector, err error) {
	// Bubblewrap's mount namespace belongs to a user namespace above ours.
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil && job.Protection != nil {
		return nil, fmt.Errorf("%s: unshare: %w", cannotProtect, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: unshare: %w", cannotOverlay, err)
	}
	if job.Protection != nil {
		p, err = newProtector(string(job.Protection.Root))
		if err == nil {
			err = p.apply(job.Protection)
		}
	}
	if err == nil && len(job.Overlays) > 0 {
		err = mountOverlays(job.Overlays)
	}
	return p, err
}

// protector has three mounts of the same folder, one on top of the other. The job sees only top.
//
// The folders above a protected path get their mounts on pins. The kernel refuses to rename a
// folder that is a mount point anywhere in the namespace, and the job can still move files into it.
// All mounts are cloned from original, because cloning takes time for each that the source holds.
type protector struct {
	original, pins, top int
	// pinned has the inode of each folder that has a mount on pins.
	pinned map[string]uint64
}

func newProtector(root string) (p *protector, err error) {
	p = &protector{pinned: map[string]uint64{}}
	p.original, err = unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	for _, mount := range []*int{&p.pins, &p.top} { // both before either lies on the original
		if err == nil {
			*mount, err = clone(p.original)
		}
	}
	if err == nil {
		err = attach(p.pins, p.original)
	}
	if err == nil {
		err = attach(p.top, p.pins)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: mount: %w", cannotProtect, err)
	}
	return p, nil
}

func (p *protector) apply(protection *Protection) error {
	kinds := protection.kinds()
	for _, name := range slices.Sorted(maps.Keys(kinds)) { // a folder sorts before what it holds
		on := p.top
		if kinds[name] == Writable {
			var stat unix.Stat_t
			if unix.Fstatat(p.original, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && p.pinned[name] == stat.Ino {
				continue
			}
			on, p.pinned[name] = p.pins, stat.Ino
		}
		err := mountBelow(p.original, on, name, kinds[name])
		switch {
		case errors.Is(err, unix.ENOSPC):
			err = fmt.Errorf("it takes %d mounts, which is more than the kernel's fs.mount-max allows", len(kinds))
		case protection.MayBeGone && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)):
			continue
		}
		if err != nil {
			return fmt.Errorf("cannot protect %q: %w", name, err)
		}
	}
	return nil
}

// keep returns an apply that works after the calling thread has given up its capabilities. It runs on
// another thread, which starts no program, and whose memory the job can no more reach than the rest of Init's.
func (p *protector) keep() (apply func(*Protection) error, err error) {
	namespace, err := os.Open("/proc/thread-self/ns/mnt")
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	requests, results := make(chan *Protection), make(chan error)
	go func() {
		runtime.LockOSThread()
		results <- errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
		for protection := range requests {
			results <- p.apply(protection)
		}
	}()
	if err := <-results; err != nil {
		return nil, fmt.Errorf("%s: setns: %w", cannotProtect, err)
	}
	return func(protection *Protection) error {
		requests <- protection
		return <-results
	}, nil
}

// kinds adds the folders above each path. A mount point cannot be renamed.
func (p *Protection) kinds() map[string]Kind {
	kinds := map[string]Kind{}
	for _, name := range slices.Concat(p.ReadOnly, p.Hidden) {
		for dir := range fsutil.Parents(name) {
			kinds[dir] = Writable
		}
	}
	for _, name := range p.ReadOnly {
		kinds[name] = ReadOnly
	}
	for _, name := range p.Hidden {
		kinds[name] = Hidden
	}
	// A writable mount below a protected folder would undo the protection.
	maps.DeleteFunc(kinds, func(name string, kind Kind) bool {
		for dir := range fsutil.Parents(name) {
			if above, listed := kinds[dir]; listed && (above == Hidden || above == ReadOnly && kind != Hidden) {
				return true
			}
		}
		return false
	})
	return kinds
}

func mountBelow(original, top int, name string, kind Kind) error {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	target, err := unix.Openat2(top, name, how)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	var stat unix.Stat_t
	if err := unix.Fstat(target, &stat); err != nil {
		return err
	}
	var source int
	var attributes uint64 = unix.MOUNT_ATTR_RDONLY
	switch {
	case kind == Hidden && stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return unix.Mount("tmpfs", fmt.Sprintf("/proc/self/fd/%d", target), "tmpfs", unix.MS_RDONLY, "")
	case kind == Hidden:
		attributes |= unix.MOUNT_ATTR_NODEV // so that opening it fails
		source, err = unix.Open(os.DevNull, unix.O_PATH|unix.O_CLOEXEC, 0)
	case kind == Writable:
		attributes = 0
		fallthrough
	default:
		source, err = unix.Openat2(original, name, how)
	}
	if err != nil {
		return err
	}
	defer unix.Close(source)
	return bind(source, target, attributes)
}

const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE

func clone(source int) (int, error) {
	return unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|whole)
}

func attach(mount, target int) error {
	return unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// bind mounts source, with the mounts below it, on target.
func bind(source, target int, attributes uint64) error {
	mount, err := clone(source)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if attributes != 0 {
		if err := unix.MountSetattr(mount, "", whole, &unix.MountAttr{Attr_set: attributes}); err != nil {
			return err
		}
	}
	return attach(mount, target)
}
