package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"qubicle/vm-side/folders"
)

// The kernel refuses to rename a folder of an overlay's lower layer, and to rename or remove the top of
// a mount. So the job's calls to do that stop here first. The folder is made anew where the job owns it,
// and the call then goes on. This enforces nothing.

// On amd64 there are also two older calls, which take no descriptor.
const amd64Rename, amd64Rmdir = 82, 84

// notification and response are struct seccomp_notif and struct seccomp_notif_resp.
type notification struct {
	ID                 uint64
	Pid, _, Number, _  uint32
	InstructionPointer uint64
	Args               [6]uint64
}

type response struct {
	ID    uint64
	_     int64
	_     int32
	Flags uint32
}

// interceptRenames applies to the calling thread and all that it starts. Without it, as under another
// program's listener, such a call fails as it does in any container.
func (s *stacks) interceptRenames() error {
	const is, notify, offsetArg2 = unix.BPF_JEQ, unix.SECCOMP_RET_USER_NOTIF, 32
	calls := []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}
	if runtime.GOARCH == "amd64" {
		calls = append(calls, amd64Rename, amd64Rmdir)
	}
	p := slices.Concat(load(offsetNumber), when(is, calls, verdict(notify)),
		when(is, []uint32{unix.SYS_UNLINKAT}, load(offsetArg2), when(is, []uint32{unix.AT_REMOVEDIR}, verdict(notify)), verdict(allow)),
		verdict(allow))
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]})))
	if errno != 0 {
		return nil //nolint:nilerr // see above
	}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // it only saves time
	return s.onOwnThread(func() {
		for {
			var n notification
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno != 0 {
				continue // the caller was interrupted
			}
			s.prepareCall(n)
			r := response{ID: n.ID, Flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r))) // it may have been killed
		}
	})
}

// prepareCall reports no error. The job gets the kernel's own.
func (s *stacks) prepareCall(n notification) {
	dir, name, err := n.openParent()
	if err != nil {
		return
	}
	defer unix.Close(dir)
	var stat unix.Statx_t
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE|unix.STATX_MODE, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR ||
		!slices.Contains(s.devices, unix.Mkdev(stat.Dev_major, stat.Dev_minor)) {
		return
	}
	spare, removes := ".qubicle-"+rand.Text(), n.Number == unix.SYS_UNLINKAT || n.Number == amd64Rmdir
	switch {
	case IsMountPoint(stat) && len(s.Folders) == 0: // the workspace itself
	case IsMountPoint(stat):
		_ = s.dissolve(dir, name, spare, removes)
	case !removes && moveFolder(dir, name, dir, spare) == nil:
		_ = unix.Renameat(dir, spare, dir, name)
	}
}

// openParent opens the folder that holds the call's first path. It follows no link of /proc, which would be one of Init's.
func (n notification) openParent() (dir int, name string, _ error) {
	start, address := "cwd", n.Args[0]
	if n.Number != amd64Rename && n.Number != amd64Rmdir {
		address = n.Args[1]
		if fd := int32(n.Args[0]); fd != unix.AT_FDCWD {
			start = fmt.Sprint("fd/", fd)
		}
	}
	memory, err := unix.Open(fmt.Sprintf("/proc/%d/mem", n.Pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, "", err
	}
	defer unix.Close(memory)
	text := make([]byte, unix.PathMax)
	_, _ = unix.Pread(memory, text, int64(address)) // the path may be near the end of its page
	parent, name := filepath.Split(strings.TrimRight(unix.ByteSliceToString(text), "/"))
	from, err := unix.Open(fmt.Sprintf("/proc/%d/%s", n.Pid, start), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, "", err
	}
	defer unix.Close(from)
	dir, err = unix.Openat2(from, parent+".", &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	return dir, name, err
}

func openFolder(dir int, name string) (*os.File, error) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// openAndMake opens a folder, and makes and opens a new one with its mode.
func openAndMake(fromDir int, from string, toDir int, to string) (old, made *os.File, err error) {
	old, err = openFolder(fromDir, from)
	var stat unix.Stat_t
	if err == nil {
		err = unix.Fstat(int(old.Fd()), &stat)
	}
	if err == nil {
		err = unix.Mkdirat(toDir, to, stat.Mode&0o777)
	}
	if err == nil {
		made, err = openFolder(toDir, to)
	}
	if err != nil {
		old.Close()
	}
	return old, made, err
}

// moveFolder renames a folder within an overlay, entry by entry if need be.
func moveFolder(fromDir int, from string, toDir int, to string) error {
	if err := unix.Renameat(fromDir, from, toDir, to); !errors.Is(err, unix.EXDEV) {
		return err
	}
	old, made, err := openAndMake(fromDir, from, toDir, to)
	if err != nil {
		return err
	}
	defer closeAll([]*os.File{old, made})
	names, err := old.Readdirnames(-1)
	for _, name := range names {
		err = errors.Join(err, moveFolder(int(old.Fd()), name, int(made.Fd()), name))
	}
	return errors.Join(err, unix.Unlinkat(fromDir, from, unix.AT_REMOVEDIR))
}

// dissolve replaces an overlay with a plain folder of the same content.
func (s *stacks) dissolve(dir int, name, spare string, onlyIfEmpty bool) error {
	old, made, err := openAndMake(dir, name, dir, spare)
	if err != nil {
		return err
	}
	defer closeAll([]*os.File{old, made})
	parent, err := os.OpenRoot(byDescriptor(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	defer parent.RemoveAll(spare) //nolint:errcheck // nothing else looks at a folder with such a name
	var stat unix.Stat_t
	if names, _ := old.Readdirnames(1); len(names) > 0 && onlyIfEmpty || unix.Fstat(int(old.Fd()), &stat) != nil || !slices.Contains(s.devices, stat.Dev) {
		return nil
	}
	err = folders.CopyAll(byDescriptor(int(old.Fd())), byDescriptor(int(made.Fd())))
	if err == nil {
		err = unix.Unmount(byDescriptor(int(old.Fd())), unix.MNT_DETACH)
	}
	if err != nil {
		return err
	}
	return unix.Renameat2(dir, spare, dir, name, unix.RENAME_EXCHANGE)
}
