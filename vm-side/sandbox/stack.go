package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
)

// Stack shows large folders of the user's project in the job's copy of it, without copying them. Each is
// an overlay of four layers. From the top they are: a folder of this sandbox's alone, which takes its
// changes; what the copy has at that path; a mask for private files; and the user's folder.
type Stack struct {
	// Users is the user's project. Own has N/upper/PATH, N/work and N/mask for the folder with index N.
	Users, Own string `json:"-"`
	// Project is where the job has the copy.
	Project  exact.String `json:"project"`
	Folders  exact.List   `json:"folders"`
	ReadOnly bool         `json:"read_only,omitempty"`
}

// Init finds a Stack's Users and Own here, and covers both before the job starts.
const stackUsers, stackOwn = "/.qubicle/users", "/.qubicle/own"

// AddStack lets Init mount a Stack, which must also be given to the Job.
func (v *View) AddStack(s *Stack) {
	v.Stack = s
	v.Add(ReadOnly, s.Users, stackUsers)
	v.Add(Writable, s.Own, stackOwn)
}

// Refresh says that the user has changed a folder of the Stack.
type Refresh struct {
	Index int `json:"index"`
	// Hide has the private paths in it that its mask lacks.
	Hide exact.List `json:"hide,omitempty"`
}

// stacks is Init's side of a Stack, or of a Layered command. It keeps no way to the user's folders but through the overlays.
type stacks struct {
	Stack
	// mounts has a descriptor for the top of each overlay, and devices their numbers.
	mounts  []int
	devices []uint64
	// namespace has the overlays. refreshes is served by a thread that has entered it.
	namespace *os.File
	refreshes chan func()
	// moving is held while a folder is renamed for the job.
	moving sync.Mutex
}

func (s Stack) mount() (_ *stacks, err error) {
	all := &stacks{Stack: s, refreshes: make(chan func())}
	for i, name := range s.Folders {
		if err := all.mountFolder(stackOwn+"/"+strconv.Itoa(i), name); err != nil {
			return nil, fmt.Errorf("%s on %q: %w", cannotOverlay, name, err)
		}
	}
	if err := errors.Join(blank(stackUsers), blank(stackOwn)); err != nil {
		return nil, err
	}
	return all, all.serve()
}

// serve starts the thread that serves refreshes.
func (s *stacks) serve() (err error) {
	s.namespace, err = os.Open("/proc/thread-self/ns/mnt")
	if err != nil {
		return err
	}
	return s.onOwnThread(func() {
		for refresh := range s.refreshes {
			refresh()
		}
	})
}

// openBelow opens a folder without following a link below top.
func openBelow(top, name string) (int, error) {
	dir, err := unix.Open(top, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
}

func (s *stacks) flags() uintptr {
	if s.ReadOnly {
		return unix.MS_NOSUID | unix.MS_NODEV | unix.MS_RDONLY
	}
	return unix.MS_NOSUID | unix.MS_NODEV
}

func (s *stacks) mountFolder(own, name string) error {
	var layers []any
	for _, place := range [][2]string{{string(s.Project), name}, {own, "mask"}, {stackUsers, name}, {own, "upper/" + name}, {own, "work"}} {
		fd, err := openBelow(place[0], place[1])
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		layers = append(layers, byDescriptor(fd))
	}
	options := fmt.Sprintf("userxattr,volatile,lowerdir=%s:%s:%s,upperdir=%s,workdir=%s", layers...)
	if s.ReadOnly {
		options = fmt.Sprintf("userxattr,lowerdir=%s:%s:%s", layers[:3]...)
	}
	if err := unix.Mount("overlay", fmt.Sprint(layers[0]), "overlay", s.flags(), options); err != nil {
		return err
	}
	top, err := openBelow(string(s.Project), name)
	var stat unix.Stat_t
	if err == nil {
		err = unix.Fstat(top, &stat)
	}
	s.mounts, s.devices = append(s.mounts, top), append(s.devices, stat.Dev)
	return err
}

// onOwnThread starts work on a thread that keeps Init's capabilities and starts no program. The job can no
// more reach its memory than the rest of Init's.
func (s *stacks) onOwnThread(work func()) error {
	entered := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(s.namespace.Fd()), unix.CLONE_NEWNS))
		entered <- err
		if err == nil {
			work()
		}
	}()
	if err := <-entered; err != nil {
		return fmt.Errorf("%s: setns: %w", cannotOverlay, err)
	}
	return nil
}

// inNamespace runs work on the thread that serve has started, and waits for it.
func (s *stacks) inNamespace(work func() error) error {
	done := make(chan error)
	s.refreshes <- func() { done <- work() }
	return <-done
}

// forget makes the kernel look up anew every name of an overlay that is not in use. It must be called in the namespace.
func (s *stacks) forget(index int) {
	_ = unix.Mount("", byDescriptor(s.mounts[index]), "", s.flags()|unix.MS_REMOUNT, "") // the job may have removed the folder
}

// refresh makes the kernel forget what it has seen of a folder, and deletes the new private files from the overlay.
func (s *stacks) refresh(r Refresh) error {
	return s.inNamespace(func() error {
		s.forget(r.Index)
		root, err := os.OpenRoot(byDescriptor(s.mounts[r.Index]))
		if err == nil {
			defer root.Close()
			for _, name := range r.Hide {
				err = errors.Join(err, root.RemoveAll(name))
			}
		}
		return err
	})
}
