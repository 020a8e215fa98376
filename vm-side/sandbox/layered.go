package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
)

// Layered is a workspace that is an overlay on folders which other runs share. The view's mounts
// of Upper say where the job finds it, and whether it may write there.
type Layered struct {
	// Upper takes the changes. Init makes the overlay's work folder beside it.
	Upper exact.String `json:"upper"`
	// Lower has the shared folders, from the top.
	Lower exact.List `json:"lower"`
	// Mount, if set, is what Process.Workspace has returned. Two overlays cannot write to one Upper.
	Mount *os.File `json:"-"`
	Joins bool     `json:"joins,omitempty"`
	// IsCommand makes Init serve Process.Workspace, and help the job to rename folders.
	IsCommand bool `json:"is_command,omitempty"`
	// Targets is set by AddLayered.
	Targets []layeredTarget `json:"targets"`
}

type layeredTarget struct {
	Path     exact.String `json:"path"`
	ReadOnly bool         `json:"read_only,omitempty"`
}

// Init finds the lower folders below this one, and the parent of Upper at stackOwn. It covers them before the job starts.
const layeredLower = "/.qubicle/lower"

func lowerPath(index int) string { return layeredLower + "/" + strconv.Itoa(index) }

// CanLayer reports whether folders could be renamed in a Layered workspace. That takes reading the
// job's memory, and a seccomp listener of Linux 5.19, of which a process can have only one.
func CanLayer() bool {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // a kernel without Yama forbids nothing
	mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	// The kernel checks the flags before it misses the filter.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0)
	return strings.TrimSpace(string(scope)) < "2" && err == nil && mode == 0 && errno == unix.EFAULT
}

// AddLayered must follow the view's other mounts.
func (v *View) AddLayered(l Layered) error {
	for _, m := range v.Mounts {
		if m.Source != string(l.Upper) || m.Kind != Writable && m.Kind != ReadOnly {
			continue
		} else if slices.ContainsFunc(v.Mounts, func(other Mount) bool { return other.Target != m.Target && fsutil.Within(other.Target, m.Target) }) {
			return errors.New(cannotOverlay + " on a workspace that holds another mount")
		}
		l.Targets = append(l.Targets, layeredTarget{exact.String(m.Target), m.Kind == ReadOnly})
	}
	v.Layered, l.Joins = &l, l.Mount != nil
	if !l.Joins {
		v.Add(Writable, filepath.Dir(string(l.Upper)), stackOwn)
		for i, dir := range l.Lower {
			v.Add(ReadOnly, dir, lowerPath(i))
		}
	}
	return nil
}

// mount returns nil unless the job IsCommand.
func (l *Layered) mount(control *os.File) (*stacks, error) {
	if l.Joins {
		files, _, err := receiveFiles(control, 1)
		if err != nil {
			return nil, err
		}
		defer files[0].Close()
		return nil, l.Targets[0].attach(int(files[0].Fd()))
	}
	top, err := l.mountOverlay()
	if err != nil {
		return nil, err
	}
	s := &stacks{mounts: []int{top}, refreshes: make(chan func())}
	for _, target := range l.Targets {
		clone, err := cloneMount(top)
		if err == nil {
			err = errors.Join(target.attach(clone), unix.Close(clone))
		}
		if err != nil {
			return nil, err
		}
	}
	var stat unix.Stat_t
	if err := errors.Join(unix.Fstat(top, &stat), blank(stackOwn), blank(layeredLower)); err != nil || !l.IsCommand {
		return nil, err
	}
	s.devices = []uint64{stat.Dev}
	return s, s.serve()
}

// mountOverlay writes nothing if nobody is to write to it, so that work can be collected from a full disk.
func (l *Layered) mountOverlay() (top int, err error) {
	upper, work := stackOwn+"/"+filepath.Base(string(l.Upper)), stackOwn+"/work-"+rand.Text()
	var lower []string
	for i := range l.Lower {
		lower = append(lower, lowerPath(i))
	}
	options := "userxattr,lowerdir=" + upper + ":" + strings.Join(lower, ":")
	if l.IsCommand || slices.ContainsFunc(l.Targets, func(t layeredTarget) bool { return !t.ReadOnly }) {
		options = fmt.Sprintf("userxattr,volatile,lowerdir=%s,upperdir=%s,workdir=%s", strings.Join(lower, ":"), upper, work)
		err = os.Mkdir(work, 0o700)
	}
	if err == nil {
		err = unix.Mount("overlay", stackOwn, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
	}
	if err != nil {
		return -1, err
	}
	return unix.Open(stackOwn, unix.O_PATH|unix.O_CLOEXEC, 0)
}

func (t layeredTarget) attach(mount int) error {
	if t.ReadOnly {
		if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return err
		}
	}
	return unix.MoveMount(mount, "", unix.AT_FDCWD, string(t.Path), unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// Workspace returns the overlay of a command that is Layered, for one other sandbox.
func (p *Process) Workspace() (*os.File, error) {
	control, files, err := p.ask(request{Workspace: true}, 1)
	if err != nil {
		return nil, err
	}
	control.Close()
	return files[0], nil
}

// workspace is Init's side.
func (s *stacks) workspace() (*os.File, error) {
	var clone int
	err := s.inNamespace(func() (err error) {
		clone, err = cloneMount(s.mounts[0])
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(clone), "workspace"), nil
}
