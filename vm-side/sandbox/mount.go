package sandbox

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// mountCapabilities let Init mount and set its network up, and then give up every capability. An overlay needs
// CAP_DAC_OVERRIDE for its work folder.
var mountCapabilities = []string{"--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_SYS_CHROOT", "--cap-add", "CAP_NET_ADMIN", "--cap-add", "CAP_SETPCAP"}

// mount makes the job's own mounts for the calling thread and all that it starts.
func (job Job) mount(control *os.File) (s *stacks, err error) {
	// Bubblewrap's mount namespace belongs to a user namespace above ours.
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return nil, fmt.Errorf("%s: unshare: %w", cannotOverlay, err)
	}
	if len(job.Overlays) > 0 {
		err = mountOverlays(job.Overlays)
	}
	if err == nil && job.Layered != nil {
		s, err = job.Layered.mount(control)
		if err != nil {
			err = fmt.Errorf("%s on the workspace: %w", cannotOverlay, err)
		}
	}
	if err != nil || job.Stack == nil {
		return s, err
	}
	return job.Stack.mount()
}

// byDescriptor names an open file in a way that holds no separator of mount options, and that no link can redirect.
func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// blank puts an empty, read-only folder on top of a mount that Init cannot remove.
func blank(path string) error { return unix.Mount("tmpfs", path, "tmpfs", unix.MS_RDONLY, "") }

// cloneMount returns a mount that is in no namespace yet.
func cloneMount(source int) (int, error) {
	return unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
}

// bind mounts the file source on target.
func bind(source, target int) error {
	mount, err := cloneMount(source)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
