package sandbox

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
)

// A process that shares this machine's network could reach the desktop through an abstract
// socket, so it may make no Unix socket at all.
var networkFamilies = []uint32{unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// NetworkedCommand returns a command that runs program with this machine's network. It sees
// the system and the view's mounts, and no other process. It gets control as descriptor 3. The
// caller closes the command's ExtraFiles once it has started.
func (v View) NetworkedCommand(control *os.File, program string, args ...string) (*exec.Cmd, error) {
	bwrap, err := Bubblewrap()
	if err != nil {
		return nil, err
	}
	// What the user's shell has left open could lead out of the view.
	if err := unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, err
	}
	rules, err := filter(Confinement{}, networkFamilies)
	if err != nil {
		return nil, err
	}
	filterFile, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	inside := filepath.Join(filepath.Dir(Guest), filepath.Base(program))
	mounts := slices.Concat(SystemMounts(), v.Mounts, []Mount{{Device, os.DevNull, os.DevNull}, {ReadOnly, program, inside}})
	cmd := exec.Command(bwrap, slices.Concat(lifetime, namespaces, arguments(mounts),
		[]string{"--remount-ro", "/", "--seccomp", "4", "--chdir", "/", inside}, args)...)
	cmd.ExtraFiles = []*os.File{control, filterFile}
	return cmd, binary.Write(w, binary.NativeEndian, rules)
}

// ShowFile makes path lead to the file or folder that it leads to outside, if there is one. Unlike
// Expose it shows nothing beside it, and takes no notice of what is private.
func (v *View) ShowFile(path string) {
	const maxLinks = 40
	source, err := filepath.EvalSymlinks(path)
	if err != nil {
		return
	}
	// The system has its own links, and no mount can take their place.
	for range maxLinks {
		link := firstLink(path)
		if link == "" || !isShownBySystem(link) {
			break
		}
		target, _ := os.Readlink(link) // firstLink has read it
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(link), target)
		}
		path = target + path[len(link):]
	}
	if !isShownBySystem(path) {
		v.Add(ReadOnly, source, path)
	}
}

// HideFile hides a file that the system would show.
func (v *View) HideFile(path string) {
	if source, err := filepath.EvalSymlinks(path); err == nil && isShownBySystem(source) {
		v.Add(Hidden, source, source)
	}
}

// firstLink returns the shortest start of path that is a link, or "".
func firstLink(path string) (link string) {
	for part := range fsutil.SelfAndParents(path) {
		if _, err := os.Readlink(part); err == nil {
			link = part
		}
	}
	return link
}

func isShownBySystem(path string) bool {
	return inSystem(path) && !slices.ContainsFunc(hiddenInSystem(), func(dir string) bool { return fsutil.Within(path, dir) })
}
