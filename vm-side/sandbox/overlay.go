package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
)

// Overlay is a read-only folder that the job may change, with no effect outside, or from which
// files are hidden. Init mounts it, because bubblewrap has had overlays only since version 0.11.
type Overlay struct {
	Target exact.String `json:"target"`
	// Upper is the folder that takes the changes, relative to layers. Without it, there can be none.
	Upper exact.String `json:"upper"`
	// Hidden paths, relative to Target, do not exist in the overlay.
	Hidden exact.List `json:"hidden,omitempty"`
}

// layers holds the overlays' writable folders. Init covers it before the job starts.
const layers = "/.qubicle/layers"

const cannotOverlay = "cannot mount an overlay"

// IsOverlayError reports whether Start may succeed for a view without overlays.
func IsOverlayError(err error) bool {
	return err != nil && strings.Contains(err.Error(), cannotOverlay)
}

// ExposeAsOverlay is Expose for a folder that WithOverlays is to make writable.
func (v *View) ExposeAsOverlay(path string) {
	resolved := fsutil.Real(path)
	shown := v.shows(resolved)
	v.Expose(path)
	if !shown && v.shows(resolved) && isFolder(resolved) {
		v.overlaid = append(v.overlaid, resolved)
	}
}

// WithOverlays returns the view with an Overlay for each folder of ExposeAsOverlay. Their
// changes go into scratch, or into memory if that is empty. Those below home go to the same
// place in scratch/home, so that they are found with the rest of the job's home.
func (v View) WithOverlays(scratch, home string) View {
	v.Mounts = slices.Clone(v.Mounts)
	for i, dir := range slices.Sorted(slices.Values(v.overlaid)) { // a folder sorts before what it holds
		upper := "upper/" + strconv.Itoa(i)
		if name, inHome := strings.CutPrefix(dir, home+"/"); inHome {
			upper = "home/" + name
		}
		if slices.Contains(v.Mounts, Mount{ReadOnly, dir, dir}) {
			v.overlay(dir, upper)
		}
	}
	for _, dir := range v.foldersOfHiddenFiles() {
		v.overlay(dir, "")
	}
	switch {
	case len(v.Overlays) == 0:
	case scratch == "":
		v.Add(Scratch, "", layers)
	default:
		v.Add(Writable, scratch, layers)
	}
	return v
}

// overlay replaces the mounts below dir with an overlay, if that can do all that they do.
func (v *View) overlay(dir, upper string) {
	below := func(m Mount) bool { return m.Target != dir && fsutil.Within(m.Target, dir) }
	replaceable := func(m Mount) bool {
		return m.Kind == Hidden || m.Kind == ReadOnly && (upper != "" && slices.Contains(v.overlaid, m.Target) || v.isPlainFile(m))
	}
	// The kernel refuses an overlay that would uncover what another mount covers.
	if slices.ContainsFunc(v.Mounts, func(m Mount) bool {
		return below(m) && !replaceable(m) || m.Kind == Hidden && fsutil.Within(dir, m.Target)
	}) {
		return
	}
	overlay := Overlay{Target: exact.String(dir), Upper: exact.String(upper)}
	for _, m := range v.Mounts {
		if below(m) && m.Kind == Hidden {
			overlay.Hidden = append(overlay.Hidden, strings.TrimPrefix(m.Target, dir+"/"))
		}
	}
	if upper != "" || len(overlay.Hidden) > 0 {
		v.Mounts, v.Overlays = slices.DeleteFunc(v.Mounts, below), append(v.Overlays, overlay)
	}
}

// foldersOfHiddenFiles returns, in order, the folders that can take an overlay and have a hidden file
// which the user can save. An editor saves by replacing the file, and that removes a mount on it.
func (v View) foldersOfHiddenFiles() (dirs []string) {
	mounts := sync.OnceValue(func() string {
		text, _ := os.ReadFile("/proc/self/mountinfo") // without it, the overlay may fail
		return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(string(text))
	})
	system := sync.OnceValue(SystemMounts)
	for _, m := range v.Mounts {
		source, dir := filepath.Dir(m.Source), filepath.Dir(m.Target)
		if m.Kind != Hidden || slices.Contains(dirs, dir) || isFolder(m.Source) || unix.Access(source, unix.W_OK) != nil || v.inProject(dir) {
			continue
		}
		hasMount := strings.Contains(mounts(), " "+source+"/") ||
			slices.ContainsFunc(system(), func(other Mount) bool { return other.Target != dir && fsutil.Within(other.Target, dir) })
		if !hasMount {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return dirs
}

// isPlainFile reports whether m shows a file that an overlay above it would show too.
func (v View) isPlainFile(m Mount) bool {
	return m.Source == m.Target && !isFolder(m.Source) &&
		!slices.ContainsFunc(v.Mounts, func(other Mount) bool { return other.Kind == Hidden && fsutil.Within(m.Target, other.Target) })
}

// mountOverlays needs a mount namespace of the calling thread's own.
func mountOverlays(overlays []Overlay) error {
	for i, overlay := range overlays {
		if err := overlay.mount(filepath.Join(layers, "work", strconv.Itoa(i))); err != nil {
			return fmt.Errorf("%s on %q: %w", cannotOverlay, overlay.Target, err)
		}
	}
	return blank(layers)
}

func (o Overlay) mount(dir string) error {
	mask, work, upper := dir+"/mask", dir+"/work", filepath.Join(layers, string(o.Upper))
	err := errors.Join(MakeMask(mask, o.Hidden), os.MkdirAll(work, 0o700), os.MkdirAll(upper, 0o700))
	if err != nil {
		return err
	}
	// The options name the folders by descriptor, because a path may hold their separators.
	var descriptors []any
	for _, path := range []string{mask, string(o.Target), upper, work} {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		descriptors = append(descriptors, fd)
	}
	// With volatile, unmounting does not flush the whole file system.
	options := fmt.Sprintf("userxattr,volatile,lowerdir=/proc/self/fd/%d:/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d", descriptors...)
	if o.Upper == "" {
		options = fmt.Sprintf("userxattr,lowerdir=/proc/self/fd/%d:/proc/self/fd/%d", descriptors[:2]...)
	}
	return unix.Mount("overlay", string(o.Target), "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}

// MakeMask makes the folder dir, which takes the hidden paths out of the layers that lie below it in an overlay.
func MakeMask(dir string, hidden []string) error {
	err := os.MkdirAll(dir, 0o700)
	done := map[string]bool{}
	for _, name := range slices.Sorted(slices.Values(hidden)) {
		if err == nil && !slices.ContainsFunc(slices.Collect(fsutil.SelfAndParents(name)), func(other string) bool { return done[other] }) {
			err = errors.Join(os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755), unix.Mknod(dir+"/"+name, unix.S_IFCHR, 0))
			done[name] = true
		}
	}
	return err
}
