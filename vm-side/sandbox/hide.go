package sandbox

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/private"
)

// shownFolder is a folder of this machine in a view.
type shownFolder struct {
	Mount
	rule private.Rule
}

// HidePrivate hides the private files in all that the view shows of this machine, and returns their
// paths. The mounts in own are the job's own, and are left alone. The system is searched only if
// withSystem is set.
func (v *View) HidePrivate(own []Mount, withSystem bool) (hidden []string) {
	h := hider{View: v, kept: slices.Concat(v.named, v.needed), placed: map[string]bool{}}
	for _, m := range slices.Concat(SystemMounts(), v.Mounts) {
		if m.Kind == Hidden || slices.Contains(own, m) { // so nothing of this machine is seen there
			h.covered = append(h.covered, m.Target)
		}
	}
	v.Mounts = slices.DeleteFunc(v.Mounts, func(m Mount) bool { return m.Kind == ReadOnly && !slices.Contains(own, m) && !h.keep(m) })
	if withSystem {
		for _, dir := range searchedSystem() {
			h.waiting, h.covered = append(h.waiting, shownFolder{Mount{ReadOnly, dir, dir}, private.System}), append(h.covered, dir)
		}
	}
	for len(h.waiting) > 0 {
		h.search()
	}
	return slices.Compact(slices.Sorted(slices.Values(append(v.withheld, h.hidden...))))
}

// searchedSystem returns the system folders that can hold a private file. Nix and Guix make all in
// their stores public. Administrators work in /usr/local, which is searched by itself.
func searchedSystem() []string {
	return slices.DeleteFunc(append([]string{"/usr/local"}, system...), func(dir string) bool {
		return strings.HasSuffix(dir, "/store") || strings.HasPrefix(dir, "/sys/") || !isFolder(dir) || inSystem(fsutil.Real(dir)) && fsutil.Real(dir) != dir
	})
}

func isFolder(path string) bool { return fsutil.Exists(path + "/") }

type hider struct {
	*View
	// kept stays in view even in a private folder.
	kept []string
	// covered has the folders that a search does not enter.
	covered []string
	// placed has the targets that have been hidden, or are searched as a folder of their own.
	placed  map[string]bool
	waiting []shownFolder
	hidden  []string
}

// keep reports whether m may stay, and has it searched if it is a folder.
func (h *hider) keep(m Mount) bool {
	m.Source = fsutil.Real(m.Source)
	switch {
	case isFolder(m.Source):
		h.waiting = append(h.waiting, shownFolder{m, h.ruleFor(m.Source)})
	case private.IsFile(m.Source) && !slices.Contains(h.kept, m.Source):
		h.hidden = append(h.hidden, m.Source)
		return false
	}
	h.placed[m.Target] = true
	return true
}

// ownFolders are the toolchain folders that no installer owns.
var ownFolders = []string{"bin", "sdk"}

func (h *hider) ruleFor(dir string) private.Rule {
	isDir := func(name string) bool { return fsutil.Real(filepath.Join(xdg.Home(), name)) == dir }
	if slices.ContainsFunc(ownFolders, isDir) && !slices.Contains(h.named, dir) {
		return private.Own()
	} else if slices.Contains(h.installed, dir) {
		return private.Below(dir).WithoutCheckouts()
	}
	return private.Below(dir)
}

// search deals with the folders that are waiting, which may add others.
func (h *hider) search() {
	folders, found := h.waiting, make([][]string, len(h.waiting))
	h.waiting = nil
	var searching sync.WaitGroup
	for i, folder := range folders {
		searching.Go(func() { found[i] = folder.rule.Search(fsutil.Real(folder.Source), h.covered...) })
	}
	searching.Wait()
	for i, folder := range folders {
		top := fsutil.Real(folder.Source)
		for _, path := range found[i] {
			h.hide(path, func(path string) string { return folder.Target + strings.TrimPrefix(path, top) })
		}
	}
}

// hide hides path, but for the needed paths in it. target says where the view has a path.
func (h *hider) hide(path string, target func(string) string) {
	switch {
	case h.placed[target(path)] || slices.Contains(h.covered, path):
		return
	case slices.Contains(h.kept, path):
		h.keep(Mount{ReadOnly, path, target(path)})
		return
	}
	h.Add(Hidden, path, target(path))
	h.placed[target(path)], h.hidden = true, append(h.hidden, path)
	for _, inner := range h.kept {
		if m := (Mount{ReadOnly, inner, target(inner)}); fsutil.Within(inner, path) && !h.placed[m.Target] && fsutil.Exists(inner) && fsutil.Real(inner) == inner {
			h.keep(m)
			h.Mounts = append(h.Mounts, m)
		}
	}
}

// maxHidden is how many files and folders can each be hidden by a mount. More would make every
// start slow, and would not fit on a command line.
const maxHidden = 500

// CheckHidden refuses a view with too much to hide. What an overlay hides does not count.
func (v View) CheckHidden() error {
	total, inFolder := 0, map[string]int{}
	for _, m := range v.Mounts {
		if m.Kind == Hidden {
			total++
			for dir := range fsutil.Parents(m.Source) {
				inFolder[dir]++
			}
		}
	}
	if total <= maxHidden {
		return nil
	}
	maps.DeleteFunc(inFolder, func(_ string, count int) bool { return count <= total/2 })
	dir := slices.MaxFunc(append(slices.Collect(maps.Keys(inFolder)), "/"), func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	return failure.Hint(fmt.Errorf("%d private files would have to be hidden one by one, most of them in %s, and the limit is %d", total, untrusted.Name(dir), maxHidden),
		"if they are private, chmod 700 the folders that hold them; if they are not, chmod -R o+rX")
}
