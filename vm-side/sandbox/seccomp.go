package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// denied is kernel surface that builds do not need. ptrace is not in it:
// debuggers and sanitizers use it, and no outsider has a process ID in here.
var denied = []uint32{
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT, unix.SYS_OPEN_BY_HANDLE_AT,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, // keyrings know no namespace
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
	unix.SYS_SYSLOG, unix.SYS_ACCT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_REBOOT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
}

// deniedIoctls type into a terminal, or swap the content of two files and leave their change
// times as they are. The layer of exec relies on those times.
var deniedIoctls = []uint32{unix.TIOCSTI, unix.TIOCLINUX, ext4MoveExtents, xfsSwapExtents}

const (
	ext4MoveExtents = 0xc028660f // EXT4_IOC_MOVE_EXT
	xfsSwapExtents  = 0xc0c0586d // XFS_IOC_SWAPEXT
)

// missing calls answer ENOSYS, on which libraries fall back to older ones.
var missing = []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER}

// mounting is what a sandbox inside ours needs.
var mounting = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_SETNS, unix.SYS_MOUNT_SETATTR, unix.SYS_MOVE_MOUNT,
	unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
}

// families are the sockets that the network namespace confines. AF_VSOCK, for
// one, would reach the hypervisor.
var families = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// newest is the last call that was considered here. Later ones are missing, and
// so are those of the x32 ABI, whose numbers have a high bit set.
const newest = unix.SYS_OPEN_TREE_ATTR

// Offsets in struct seccomp_data. Arguments are read by their low half, which
// is all that the kernel looks at for these calls.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArg0   = 16
	offsetArg1   = 24
	offsetArg2   = 32
)

const (
	allow        = unix.SECCOMP_RET_ALLOW
	notPermitted = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	noSuchCall   = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	noSuchFamily = unix.SECCOMP_RET_ERRNO | uint32(unix.EAFNOSUPPORT)
)

type program = []unix.SockFilter

func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func verdict(action uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

// when runs body, which must end in a verdict, if the loaded word passes test
// against any of values.
func when(test uint16, values []uint32, body ...program) program {
	var p program
	for i, value := range values {
		p = append(p, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i)})
	}
	then := slices.Concat(body...)
	p[len(p)-1].Jf = uint8(len(then))
	return append(p, then...)
}

// filter returns the program that lets a process make sockets of these families.
func filter(c Confinement, families []uint32) (program, error) {
	arch, known := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if !known {
		return nil, fmt.Errorf("there is no seccomp filter for %s", runtime.GOARCH)
	}
	const is, above, hasBit = unix.BPF_JEQ, unix.BPF_JGT, unix.BPF_JSET
	native := []program{
		load(offsetNumber),
		when(above, []uint32{newest}, verdict(noSuchCall)),
		when(is, missing, verdict(noSuchCall)),
		when(is, denied, verdict(notPermitted)),
		when(is, []uint32{unix.SYS_IOCTL}, load(offsetArg1),
			when(is, deniedIoctls, verdict(notPermitted)), verdict(allow)),
		when(is, []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR}, load(offsetArg0),
			when(is, families, verdict(allow)), verdict(noSuchFamily)),
	}
	// A lease makes the host's programs wait when they open the file. A read lease stops only those that write.
	lease := verdict(notPermitted)
	if c.Leases {
		lease = slices.Concat(load(offsetArg2), when(is, []uint32{unix.F_RDLCK, unix.F_UNLCK}, verdict(allow)), lease)
	}
	native = append(native, when(is, []uint32{unix.SYS_FCNTL}, load(offsetArg1), when(is, []uint32{unix.F_SETLEASE}, lease), verdict(allow)))
	if !c.Nested {
		native = append(native,
			when(is, mounting, verdict(notPermitted)),
			when(is, []uint32{unix.SYS_CLONE3}, verdict(noSuchCall)), // its flags lie where a filter cannot look
			when(is, []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE}, load(offsetArg0),
				when(hasBit, []uint32{unix.CLONE_NEWUSER}, verdict(notPermitted)), verdict(allow)))
	}
	return slices.Concat(
		load(offsetArch),
		when(is, []uint32{arch}, append(native, verdict(allow))...),
		verdict(unix.SECCOMP_RET_KILL_PROCESS), // a foreign ABI numbers its calls differently
	), nil
}

// loadFilter confines the calling thread and all that it starts.
func loadFilter(c Confinement) error {
	p, err := filter(c, families)
	if err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]})))
	if errno != 0 {
		return fmt.Errorf("cannot load the seccomp filter: %w", errno)
	}
	return nil
}
