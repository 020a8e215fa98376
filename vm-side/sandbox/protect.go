package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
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
}

// mountCapabilities let Init mount and set its network up, and then give up every capability. An overlay needs
// CAP_DAC_OVERRIDE for its work folder.
var mountCapabilities = []string{"--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_NET_ADMIN", "--cap-add", "CAP_SETPCAP"}

const cannotProtect = "cannot make held paths read-only"

// mount makes the job's own mounts for the calling thread and all that it starts.
func (job Job) mount() error {
	// Bubblewrap's mount namespace belongs to a user namespace above ours.
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil && job.Protection != nil {
		return fmt.Errorf("%s: unshare: %w", cannotProtect, err)
	} else if err != nil {
		return fmt.Errorf("%s: unshare: %w", cannotOverlay, err)
	}
	if job.Protection != nil {
		if err := job.Protection.apply(); err != nil {
			return err
		}
	}
	if len(job.Overlays) > 0 {
		return mountOverlays(job.Overlays)
	}
	return nil
}

func (p *Protection) apply() error {
	// The mounts go on a copy of the folder's mount, and are cloned from the
	// original. Cloning takes time for every mount that the source already holds.
	original, err := unix.Open(string(p.Root), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(original)
	top, err := bind(original, original, 0)
	if err != nil {
		return fmt.Errorf("%s: mount: %w", cannotProtect, err)
	}
	defer unix.Close(top)

	kinds := p.kinds()
	for _, name := range slices.Sorted(maps.Keys(kinds)) { // a folder sorts before what it holds
		err := mountBelow(original, top, name, kinds[name])
		if errors.Is(err, unix.ENOSPC) {
			err = fmt.Errorf("it takes %d mounts, which is more than the kernel's fs.mount-max allows", len(kinds))
		}
		if err != nil {
			return fmt.Errorf("cannot protect %q: %w", name, err)
		}
	}
	return nil
}

// kinds adds the folders above each path. A mount point cannot be renamed.
func (p *Protection) kinds() map[string]Kind {
	kinds := map[string]Kind{}
	for _, name := range slices.Concat(p.ReadOnly, p.Hidden) {
		for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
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
		for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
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
	mount, err := bind(source, target, attributes)
	if err != nil {
		return err
	}
	return unix.Close(mount)
}

// bind mounts source, with the mounts below it, on target. It returns the new mount.
func bind(source, target int, attributes uint64) (int, error) {
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	mount, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|whole)
	if err != nil {
		return -1, err
	}
	if attributes != 0 {
		err = unix.MountSetattr(mount, "", whole, &unix.MountAttr{Attr_set: attributes})
	}
	if err == nil {
		err = unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	}
	if err != nil {
		unix.Close(mount)
		return -1, err
	}
	return mount, nil
}

// dropCapabilities empties every capability set of the calling thread.
func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) { // past the last one that this kernel has
			break
		}
		if err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}
