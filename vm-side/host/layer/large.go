package layer

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
)

// A large ignored folder is shown through a sandbox.Stack. The copy's folder at its path holds only the private
// changes, in the form of an overlay's layer. Each sandbox writes to a folder of its own, which joins those
// when it ends, so no two mounts share one.

// markerName is the attribute by which a stacked folder of the copy is known from one that a command has put in its place.
const markerName = "user.qubicle.stack"

// large is a stacked folder.
type large struct {
	Marker   string
	IsOutput bool
	// Identity changes when the user replaces the folder.
	Identity string
	// Replaced is when a command was found to have removed the overlay. The copy's folder then stands alone.
	Replaced int64
}

// mount is one overlay of this process's sandbox.
type mount struct {
	path, marker string
	// dir has its layers, and upper is the one that the sandbox writes.
	dir   string
	upper *snapshot.Folder
	// masked has the paths that were private when it was mounted.
	masked []string
	// hidden has those that have become private since. They were deleted from the overlay, and not by a command.
	hidden []string
	// seen has the output that has been dealt with.
	seen map[string]seenFile
}

// seenFile has the change time of a file in an upper folder, and the user's version once that change was dealt with.
type seenFile struct {
	changed int64
	users   stamp
}

func attribute(root *snapshot.Folder, dir, name string) string {
	fd, err := root.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	value := make([]byte, 64)
	n, _ := unix.Fgetxattr(fd, name, value) // it need not have one
	return string(value[:max(n, 0)])
}

// isOpaque reports whether a folder of a layer hides the folders below it, and isWhiteout whether an entry hides a path.
func isOpaque(root *snapshot.Folder, dir string) bool {
	return attribute(root, dir, "user.overlay.opaque") == "y"
}
func isWhiteout(e folders.Entry) bool { return e.Mode&unix.S_IFMT == unix.S_IFCHR }

// touched returns when a file was made or last written. A new hard link, as pnpm makes them, does not count.
func touched(e folders.Entry) int64 { return max(e.Born, e.Modified.Nano()) }

// stackGrown stacks the ignored folders that have become large since they were copied.
func (l *Layer) stackGrown() {
	l.top.each(".", func(name string, n, _ *node) bool {
		if (n.class == kept || n.class == output) && n.stamps[users].isFolder() {
			l.stackIfLarge(name, n)
		}
		return n.class == plain
	})
}

// stackIfLarge leaves only the private changes in the copy's folder. A sandbox that is running would lack the rest.
func (l *Layer) stackIfLarge(name string, n *node) {
	if !l.opening || !l.alone || l.NoOverlay {
		return
	} else if _, err := folders.List(l.folders[users], name, new(small), nil); !errors.Is(err, folders.ErrTooLarge) || l.mayHideSecrets(name) {
		return
	}
	if !n.stamps[users].isFolder() {
		l.discard(name)
	}
	n.each(name, func(name string, child, _ *node) bool {
		if !child.private && !child.stamps[copied].isFolder() {
			l.discard(name)
		}
		return true
	})
	l.Large[name] = &large{IsOutput: n.class == output}
	n.class, n.children, l.unsaved = stacked, nil, true
	l.mark(name)
}

func (l *Layer) mark(name string) {
	l.Large[name].Marker, l.Large[name].Replaced, l.unsaved = rand.Text(), 0, true
	l.Large[name].Identity = fsutil.Identity(filepath.Join(l.Project.Root, name))
	_ = l.inCopy(name, func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o777) }) // it may exist
	if fd, err := l.folders[copied].Open(name, unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		_ = unix.Fsetxattr(fd, markerName, []byte(l.Large[name].Marker), 0) // without it, the folder counts as replaced
		unix.Close(fd)
	}
	l.find(name).stamps[copied] = l.stamp(copied, name)
}

func (l *Layer) isIntact(name, marker string) bool {
	return attribute(l.folders[copied], name, markerName) == marker
}

// prepareMounts makes this process's layers for each stacked folder.
func (l *Layer) prepareMounts() error {
	for _, name := range slices.Sorted(maps.Keys(l.Large)) {
		big := l.Large[name]
		if n := l.find(name); n == nil || n.class != stacked {
			delete(l.Large, name)
			continue
		}
		isNewer := big.Replaced != 0 && touched(folders.Stat(l.folders[users], name)) > big.Replaced
		if l.alone && (isNewer || big.Identity != fsutil.Identity(filepath.Join(l.Project.Root, name))) {
			l.discard(name)
			l.mark(name)
		}
		if !l.isIntact(name, big.Marker) {
			continue
		}
		m := &mount{path: name, marker: big.Marker, dir: fmt.Sprint(l.own, "/stack/", len(l.mounts)), masked: l.privateIn(name), seen: map[string]seenFile{}}
		var masked []string
		for _, path := range m.masked {
			masked = append(masked, path[len(name)+1:])
		}
		l.dropOutdated(l.folders[copied], name, nil)
		l.writeActivate(name)
		err := errors.Join(sandbox.MakeMask(m.dir+"/mask", masked), os.MkdirAll(m.dir+"/upper/"+name, 0o777), os.Mkdir(m.dir+"/work", 0o700))
		if err == nil {
			m.upper, err = snapshot.OpenFolder(m.dir + "/upper")
		}
		if err != nil {
			return err
		}
		l.mounts = append(l.mounts, m)
	}
	return nil
}

// mountsOf returns the overlays of other processes, which have these folders. closeAll must follow.
func (l *Layer) mountsOf(dirs []string) (mounts []*mount) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir + "/stack") // it need not have any
		for _, entry := range entries {
			for name, big := range l.Large {
				upper, err := snapshot.OpenFolder(dir + "/stack/" + entry.Name() + "/upper")
				if err == nil && folders.Stat(upper, name).IsFolder() {
					mounts = append(mounts, &mount{path: name, marker: big.Marker, upper: upper, seen: map[string]seenFile{}})
				} else if err == nil {
					upper.Close()
				}
			}
		}
	}
	return mounts
}

func closeAll(mounts []*mount) {
	for _, m := range mounts {
		m.upper.Close()
	}
}

// privateIn returns the private paths in a folder of the user's that the profile does not include.
func (l *Layer) privateIn(dir string) (paths []string) {
	top := filepath.Join(l.Project.Root, dir)
	found := private.Below(top).Search(top)
	if cache := top + "/" + folders.BuildCache; fsutil.Exists(cache) {
		found = append(found, cache)
	}
	for _, path := range found {
		if name := path[len(l.Project.Root)+1:]; name != dir && !matchesAny(l.Profile.Include, name) {
			paths = append(paths, name)
		}
	}
	return paths
}

// Stack returns the sandbox's overlays, or nil if it needs none.
func (l *Layer) Stack() *sandbox.Stack {
	if len(l.mounts) == 0 {
		return nil
	}
	s := &sandbox.Stack{Users: l.Project.Root, Own: l.own + "/stack", Project: exact.String(l.Project.Root), ReadOnly: l.ReadOnly}
	for _, m := range l.mounts {
		s.Folders = append(s.Folders, m.path)
	}
	return s
}

// Unstack copies the large folders, for a machine that cannot mount them.
func (l *Layer) Unstack() error {
	closeAll(l.mounts)
	l.mounts, l.opening = nil, true
	defer func() { l.opening = false }()
	return l.locked(func() error {
		l.NoOverlay, l.RulesChanged, l.unsaved = true, true, true
		return l.inward()
	})
}

// dropOutdated takes out of a layer the changes to paths that the user has changed since. It keeps the whiteouts in secret.
func (l *Layer) dropOutdated(layer *snapshot.Folder, dir string, secret []string) (dropped []string) {
	entries, _ := folders.Read(layer, dir) // what cannot be read stays
	for _, e := range entries {
		theirs, made := folders.Stat(l.folders[users], e.Path), e.Changed
		if e.IsFolder() {
			made = e.Born
		}
		switch {
		case e.IsFolder() && theirs.IsFolder() && !isOpaque(layer, e.Path):
			dropped = append(dropped, l.dropOutdated(layer, e.Path, secret)...)
		case isWhiteout(e) && slices.Contains(secret, e.Path), theirs.Modified == e.Modified && theirs.Size == e.Size: // the second has arrived
		case theirs.Mode == 0 && isWhiteout(e), theirs.Mode != 0 && touched(theirs) > made:
			l.removeFrom(layer, e.Path)
			dropped = append(dropped, e.Path)
		}
	}
	return dropped
}

func (l *Layer) removeFrom(layer *snapshot.Folder, name string) {
	if parent, err := layer.Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY); err == nil {
		_ = l.removeAt(parent, path.Base(name)) // what stays is only out of date
		unix.Close(parent)
	}
}

// refresh shows the sandbox what the user has changed in a stacked folder.
func (l *Layer) refresh(index int) error {
	m := l.mounts[index]
	secret := l.privateIn(m.path)
	for _, name := range m.hidden {
		if !slices.Contains(secret, name) && isWhiteout(folders.Stat(m.upper, name)) {
			l.removeFrom(m.upper, name)
		}
	}
	if l.isIntact(m.path, m.marker) {
		l.dropOutdated(l.folders[copied], m.path, secret)
		dropped := map[string]bool{}
		for _, name := range l.dropOutdated(m.upper, m.path, secret) {
			dropped[name] = true
		}
		maps.DeleteFunc(m.seen, func(name string, _ seenFile) bool {
			return slices.ContainsFunc(slices.Collect(fsutil.SelfAndParents(name)), func(dir string) bool { return dropped[dir] })
		})
	}
	r := sandbox.Refresh{Index: index}
	m.hidden = nil
	for _, name := range secret {
		if !slices.Contains(m.masked, name) {
			r.Hide, m.hidden = append(r.Hide, name[len(m.path)+1:]), append(m.hidden, name)
		}
	}
	if err := l.process.Refresh(r); !errors.Is(err, sandbox.ErrEnded) {
		return err
	}
	return nil
}

// keepUpper adds the private changes of a sandbox that has ended to those in the copy. Where isMerged is
// set, the user's folder shows through.
func (l *Layer) keepUpper(upper *snapshot.Folder, dir string, isMerged bool) {
	entries, _ := folders.Read(upper, dir) // what cannot be read is a dependency that has to be installed again
	for _, e := range entries {
		if e.IsFolder() && l.stamp(copied, e.Path).isFolder() && !isOpaque(upper, e.Path) {
			l.keepUpper(upper, e.Path, isMerged && !isOpaque(l.folders[copied], e.Path))
			continue
		}
		l.discard(e.Path)
		if !isWhiteout(e) || isMerged && l.stamp(users, e.Path).exists() {
			_ = l.moveIn(upper.Root+"/"+e.Path, e.Path)
		}
	}
}

// eachChange calls each for the files in which a layer differs from the user's folder, at or below the
// entry e of that layer. An entry with no Mode has been deleted at the time since.
func (l *Layer) eachChange(layer *snapshot.Folder, e folders.Entry, isMerged bool, since int64, each func(e folders.Entry, since int64)) {
	theirs := folders.Stat(l.folders[users], e.Path)
	if isWhiteout(e) {
		e, since = folders.Entry{Path: e.Path}, e.Changed
	}
	if stampOf(e).isFile() {
		each(e, e.Changed)
	} else if stampOf(theirs).isFile() {
		each(folders.Entry{Path: e.Path}, cmp.Or(e.Born, since))
	}
	var entries []folders.Entry
	if e.IsFolder() {
		entries, _ = folders.Read(layer, e.Path) // what cannot be read stays private
	}
	if isMerged && (!e.IsFolder() || isOpaque(layer, e.Path)) {
		isMerged, since = false, cmp.Or(e.Born, since)
	}
	if !isMerged && theirs.IsFolder() {
		has := map[string]bool{}
		for _, child := range entries {
			has[child.Path] = true
		}
		others, _ := folders.Read(l.folders[users], e.Path)
		for _, other := range others {
			if !has[other.Path] {
				entries = append(entries, folders.Entry{Path: other.Path})
			}
		}
	}
	for _, child := range entries {
		if !strings.HasPrefix(path.Base(child.Path), ".qubicle-") && git.SafePath(child.Path, git.File) {
			l.eachChange(layer, child, isMerged, since, each)
		}
	}
}

// stackedOutput returns the new changes in the output folders that are stacked.
func (l *Layer) stackedOutput() (moves []*move) {
	for _, m := range l.mounts {
		if big := l.Large[m.path]; big == nil || !big.IsOutput || !l.isIntact(m.path, m.marker) {
			continue
		}
		secret := sync.OnceValue(func() []string { return slices.Concat(l.privateIn(m.path), m.masked, m.hidden) })
		add := func(e folders.Entry, since int64, theirs stamp) {
			settle(e.Changed)
			n := &node{stamps: [2]stamp{users: theirs}, class: output}
			moves = append(moves, &move{difference: difference{path: e.Path, node: n, now: stampOf(e)}, from: m.upper, done: func() { m.seen[e.Path] = seenFile{since, n.stamps[users]} }})
		}
		gone := maps.Clone(m.seen)
		l.eachChange(m.upper, folders.Stat(m.upper, m.path), true, 0, func(e folders.Entry, since int64) {
			delete(gone, e.Path)
			if m.seen[e.Path].changed == since || isWithinAny(e.Path, secret()) {
				return
			}
			if theirs := folders.Stat(l.folders[users], e.Path); touched(theirs) <= since || stampOf(theirs) == m.seen[e.Path].users { // or else the user's is newer
				add(e, since, stampOf(theirs))
			}
		})
		for name, seen := range gone { // the overlay leaves no whiteout for a file that it has made itself
			delete(m.seen, name)
			if seen.users.isFile() && seen.users == l.stamp(users, name) {
				add(folders.Entry{Path: name}, 0, seen.users)
			}
		}
	}
	return moves
}

func isWithinAny(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return fsutil.Within(name, dir) })
}

// noteReplaced deals with the stacked folders whose overlay a command has removed. An output folder
// becomes an ordinary one, in which the command has changed every file of the user's.
func (l *Layer) noteReplaced() error {
	for name, big := range l.Large {
		n := l.find(name)
		if n == nil || big.Replaced != 0 || l.isIntact(name, big.Marker) {
			continue
		}
		big.Replaced, l.unsaved = time.Now().UnixNano(), true
		if !big.IsOutput {
			l.notePrivate(name)
			continue
		}
		delete(l.Large, name)
		n.class, n.stamps[copied] = output, stale
		found, err := l.scan(users, places{name: true})
		if err != nil {
			return err
		}
		for _, d := range found {
			d.node.stamps[users] = d.now
			if d.node.class == output {
				d.node.stamps[copied] = stale
			}
		}
		l.due[copied].add(path.Dir(name), false)
	}
	return nil
}
