package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"qubicle/internal/pattern"
	"qubicle/vm-side/folders"
)

// The kernel refuses to rename a folder of an overlay's lower layer, and to rename or remove the top of
// a mount. It also gives two links to a file of that layer different inode numbers. So the job's calls to
// do these things stop here first, and Init does what the kernel would not. This enforces nothing.

// On amd64 there are also three older calls, which take no descriptor.
const amd64Rename, amd64Rmdir, amd64Link = 82, 84, 86

// notification and response are struct seccomp_notif and struct seccomp_notif_resp.
type notification struct {
	ID                 uint64
	Pid, _, Number, _  uint32
	InstructionPointer uint64
	Args               [6]uint64
}

func (n notification) isLink() bool { return n.Number == unix.SYS_LINKAT || n.Number == amd64Link }

type response struct {
	ID    uint64
	_     int64
	Error int32
	Flags uint32
}

// interceptRenames applies to the calling thread and all that it starts. Without it, as under another
// program's listener, such a call fails as it does in any container.
func (s *stacks) interceptRenames() error {
	const is, notify = unix.BPF_JEQ, unix.SECCOMP_RET_USER_NOTIF
	calls := []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT}
	if runtime.GOARCH == "amd64" {
		calls = append(calls, amd64Rename, amd64Rmdir, amd64Link)
	}
	p := slices.Concat(load(offsetNumber), when(is, calls, verdict(notify)),
		when(is, []uint32{unix.SYS_UNLINKAT}, load(offsetArg2), when(is, []uint32{unix.AT_REMOVEDIR}, verdict(notify)), verdict(allow)),
		verdict(allow))
	listen := func(flags uintptr) (uintptr, uintptr, unix.Errno) {
		return unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|flags,
			uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]})))
	}
	listener, _, errno := listen(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) // so that no signal repeats a call which we have made
	isPatient := errno == 0
	if !isPatient && len(s.Folders) > 0 {
		listener, _, errno = listen(0)
	}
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
			r := response{ID: n.ID, Flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			s.moving.Lock()
			if isDone, err := s.serveCall(n, isPatient); isDone {
				errno, _ := errors.AsType[unix.Errno](err)
				r.Flags, r.Error = 0, -int32(errno)
			}
			s.moving.Unlock()
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r))) // it may have been killed
		}
	})
}

// settle waits for the rename of a job that has been killed.
func (s *stacks) settle() {
	if s != nil {
		s.moving.Lock()
	}
}

// serveCall makes the call itself if it may, or else prepares it. Unless isDone, the job gets the kernel's own answer.
func (s *stacks) serveCall(n notification, mayCall bool) (isDone bool, _ error) {
	from, stat, isOurs := s.find(n, 0)
	defer unix.Close(from.dir)
	if n.isLink() {
		return mayCall && s.serveLink(n, from, stat), nil
	}
	removes, flags := n.Number == unix.SYS_UNLINKAT || n.Number == amd64Rmdir, uint(0)
	if n.Number == unix.SYS_RENAMEAT2 {
		flags = uint(n.Args[4])
	}
	if isOurs && IsMountPoint(stat) && len(s.Folders) > 0 { // which is not the workspace itself
		_ = s.dissolve(from, removes)
		return false, nil
	} else if removes || !isOurs && flags&unix.RENAME_EXCHANGE == 0 {
		return false, nil
	}
	to, _, otherIsOurs := s.find(n, 1)
	defer unix.Close(to.dir)
	switch {
	case !isOneMount(from.dir, to.dir) || !from.isWritable() || !to.isWritable():
	case isOurs && !isOneFolder(from.dir, to.dir) && unix.Faccessat(from.dir, from.name, unix.W_OK, 0) != nil: // its entry .. would change
	case mayCall && flags&^unix.RENAME_NOREPLACE == 0:
		return true, moveFolder(from, to, flags)
	default:
		for folder, isWanted := range map[place]bool{from: isOurs, to: otherIsOurs && flags&unix.RENAME_EXCHANGE != 0} {
			if spare := folder.spare(); isWanted && moveFolder(folder, spare, 0) == nil {
				_ = spare.rename(folder, 0)
			}
		}
	}
	return false, nil
}

// serveLink reports whether it has made the first new link to a file of one of the overlays. The old name of
// a file from the lower layer keeps that layer's inode number until the kernel forgets it, and
// cp would empty the file if it were told to copy one name onto the other.
func (s *stacks) serveLink(n notification, from place, old unix.Statx_t) bool {
	overlay := slices.Index(s.devices, unix.Mkdev(old.Dev_major, old.Dev_minor))
	if overlay < 0 || old.Mode&unix.S_IFMT != unix.S_IFREG || old.Nlink != 1 {
		return false
	}
	to, _, _ := s.find(n, 1)
	defer unix.Close(to.dir)
	if !isOneMount(from.dir, to.dir) || !to.isWritable() || from.link(to) != nil {
		return false
	}
	if made, _ := to.stat(); made.Ino != old.Ino {
		s.forget(overlay)
	}
	return true
}

func isOneMount(a, b int) bool {
	var stats [2]unix.Statx_t
	return unix.Statx(a, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stats[0]) == nil && unix.Statx(b, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stats[1]) == nil &&
		stats[0].Mnt_id == stats[1].Mnt_id
}

func isOneFolder(a, b int) bool {
	first, _ := place{a, "."}.stat()
	second, _ := place{b, "."}.stat()
	return first.Ino == second.Ino
}

// find returns the call's first or second path, and whether that is a folder of one of the overlays.
func (s *stacks) find(n notification, which int) (p place, stat unix.Statx_t, isOurs bool) {
	var err error
	p.dir, p.name, err = n.openParent(which)
	if err != nil {
		return place{dir: -1}, stat, false
	}
	stat, isFolder := p.stat()
	return p, stat, isFolder && slices.Contains(s.devices, unix.Mkdev(stat.Dev_major, stat.Dev_minor))
}

// ownLink matches the start of a path that leads through one of the calling process's links in /proc.
var ownLink = pattern.Lazy(`^/(?:dev|proc/self|proc/thread-self)/(fd/[0-9]+|cwd)/`)

// openParent opens the folder that holds one of the call's paths. It follows no other link of /proc, which would be one of Init's.
func (n notification) openParent(which int) (dir int, name string, _ error) {
	start, address := "cwd", n.Args[which]
	if n.Number != amd64Rename && n.Number != amd64Rmdir && n.Number != amd64Link {
		address = n.Args[2*which+1]
		if fd := int32(n.Args[2*which]); fd != unix.AT_FDCWD {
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
	path := unix.ByteSliceToString(text)
	if !n.isLink() { // which takes no folder
		path = strings.TrimRight(path, "/")
	}
	parent, name := filepath.Split(path)
	if match := ownLink().FindStringSubmatch(parent); match != nil {
		start, parent = match[1], "./"+parent[len(match[0]):]
	}
	from, err := unix.Open(fmt.Sprintf("/proc/%d/%s", n.Pid, start), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, "", err
	}
	defer unix.Close(from)
	dir, err = unix.Openat2(from, parent+".", &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	return dir, name, err
}

// dissolve replaces an overlay with a plain folder of the same content.
func (s *stacks) dissolve(overlay place, onlyIfEmpty bool) error {
	old, err := overlay.open()
	if err != nil {
		return err
	}
	defer old.Close()
	var stat unix.Stat_t
	if names, _ := old.Readdirnames(1); len(names) > 0 && onlyIfEmpty || unix.Fstat(int(old.Fd()), &stat) != nil || !slices.Contains(s.devices, stat.Dev) {
		return nil
	}
	spare := overlay.spare()
	if err := unix.Mkdirat(spare.dir, spare.name, stat.Mode&0o777); err != nil {
		return err
	}
	defer spare.removeAll()
	made, err := spare.open()
	if err != nil {
		return err
	}
	defer made.Close()
	err = folders.CopyAll(byDescriptor(int(old.Fd())), byDescriptor(int(made.Fd())))
	if err == nil {
		err = unix.Unmount(byDescriptor(int(old.Fd())), unix.MNT_DETACH)
	}
	if err != nil {
		return err
	}
	return spare.rename(overlay, unix.RENAME_EXCHANGE)
}
