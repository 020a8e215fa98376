package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
)

// Root describes a job whose Init is root.
type Root struct {
	// Reclaim has folders of the machine outside. When the job ends, all that is in each gets the
	// folder's own owner, so that the user can read and delete it.
	Reclaim exact.List `json:"reclaim,omitempty"`
	// ReadOnly has mounts that an engine has made read-only, but not the mounts below them.
	ReadOnly exact.List `json:"read_only,omitempty"`
	// User, if set, is the image's USER[:GROUP] that programs run as.
	User string `json:"user,omitempty"`
	// Machine is set if the job is root in a whole machine, and not only in a container.
	Machine bool `json:"machine,omitempty"`
}

// RootCapabilities are those of root in a container, by the names that engines use. They are enough to install
// packages and to change user, and allow no mount, no device and no tracing of Init.
var RootCapabilities = map[string]uintptr{
	"CHOWN": unix.CAP_CHOWN, "DAC_OVERRIDE": unix.CAP_DAC_OVERRIDE, "FOWNER": unix.CAP_FOWNER, "FSETID": unix.CAP_FSETID,
	"KILL": unix.CAP_KILL, "SETGID": unix.CAP_SETGID, "SETUID": unix.CAP_SETUID, "SETPCAP": unix.CAP_SETPCAP,
	"NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE, "SYS_CHROOT": unix.CAP_SYS_CHROOT, "SETFCAP": unix.CAP_SETFCAP,
}

// limitCapabilities takes all but keep from every capability set of the calling thread.
func limitCapabilities(keep []uintptr) error {
	var sets [2]unix.CapUserData
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(keep, capability) {
			sets[capability/32].Permitted |= 1 << (capability % 32)
			sets[capability/32].Effective |= 1 << (capability % 32)
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) { // past the last one that this kernel has
			return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
		} else if err != nil {
			return err
		}
	}
}

// reclaimer notes the folders' owners, which the job could change. Its result gives the files back.
func (r *Root) reclaimer() (reclaim func()) {
	owners := map[string]unix.Stat_t{}
	for i := 0; r != nil && i < len(r.Reclaim); i++ {
		var owner unix.Stat_t
		if unix.Stat(r.Reclaim[i], &owner) == nil {
			owners[r.Reclaim[i]] = owner
		}
	}
	return func() {
		for top, owner := range owners {
			_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error { // what fails shows when the work is collected
				stat, err := Statx(path)
				if err == nil && path != top && IsMountPoint(stat) && entry.IsDir() {
					return fs.SkipDir
				} else if err == nil && (stat.Uid != owner.Uid || stat.Gid != owner.Gid) {
					_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
				}
				return nil
			})
		}
	}
}

// protect makes all that is below the ReadOnly mounts read-only too, except for the job's own folders.
func (r *Root) protect() (err error) {
	if r == nil || len(r.ReadOnly) == 0 {
		return nil
	}
	for _, path := range r.ReadOnly {
		err = errors.Join(err, unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	}
	for _, path := range r.Reclaim {
		err = errors.Join(err, unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}))
	}
	if err != nil {
		return fmt.Errorf("cannot make this machine's folders read-only: %w", err)
	}
	return nil
}

// uncoverProc removes bubblewrap's read-only mounts from a machine's /proc. With them, root could
// set no sysctl, and other users could start no sandbox or container.
func (r *Root) uncoverProc() {
	if r == nil || !r.Machine {
		return
	}
	for _, name := range []string{"sys", "sysrq-trigger", "irq", "bus"} {
		_ = unix.Unmount("/proc/"+name, unix.MNT_DETACH) // bubblewrap covers only those that were writable
	}
}

// credential looks User up in the image. It returns nil for root.
func (r *Root) credential() (*syscall.Credential, error) {
	if r == nil || r.User == "" {
		return nil, nil
	}
	name, group, _ := strings.Cut(r.User, ":")
	if name == "root" { // which an image need not list
		name = "0"
	}
	account, err := user.Lookup(name)
	if _, notNumber := strconv.Atoi(name); err != nil && notNumber == nil {
		account, err = user.LookupId(name)
		if err != nil { // a number needs no entry
			account, err = &user.User{Uid: name, Gid: "0"}, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the image has no user %q", name)
	}
	groups, _ := account.GroupIds() // it need not be in any
	if named, err := user.LookupGroup(group); err == nil {
		account.Gid = named.Gid
	} else if group != "" {
		account.Gid = group
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("the image has no user or group %q", text)
		}
		ids = append(ids, uint32(id))
	}
	if os.Getenv("HOME") == "" {
		os.Setenv("HOME", account.HomeDir)
	}
	if ids[0] == 0 {
		return nil, nil
	}
	return &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}

// joinNetwork moves the calling thread into the network namespace that arrives on control.
func joinNetwork(control *os.File) error {
	files, _, err := receiveFiles(control, 1)
	if err == nil {
		defer closeAll(files)
		err = unix.Setns(int(files[0].Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		return fmt.Errorf("cannot join the command's network: %w", err)
	}
	return nil
}

// Statx describes path, with its time of birth if the file system has that. It follows no final link.
func Statx(path string) (stat unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	return stat, err
}

// IsMountPoint reports whether stat describes the top of a mount.
func IsMountPoint(stat unix.Statx_t) bool { return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }
