package layer

import (
	"errors"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git/snapshot"
)

// places has folders to look at. Those that map to true are looked at with all below them.
type places map[string]bool

func everywhere() places { return places{".": true} }

func (p *places) add(dir string, deep bool) {
	if *p == nil {
		*p = places{}
	}
	(*p)[dir] = (*p)[dir] || deep
}

// moveTo empties p, and adds what it had to other.
func (p *places) moveTo(other *places) {
	for dir, deep := range *p {
		other.add(dir, deep)
	}
	*p = nil
}

// difference is a path that one side has changed.
type difference struct {
	path         string
	node, parent *node
	// now is how it is on that side.
	now stamp
}

// scanner compares one side with the state. Each goroutine changes only the node of its own folder.
type scanner struct {
	*Layer
	side  side
	group errgroup.Group
	// hasFolderTimes is set if a folder's change time shows every new entry. relisted is set once a node has a new listing.
	hasFolderTimes bool
	relisted       atomic.Bool

	mu sync.Mutex
	// found can be acted on. The paths in unjudged need a class first.
	found, unjudged []difference
}

// scan returns the differences in some folders of one side, sorted by path.
func (l *Layer) scan(side side, dirs places) ([]difference, error) {
	s := &scanner{Layer: l, side: side}
	if fd, err := l.folders[side].Open(".", unix.O_PATH); err == nil {
		s.hasFolderTimes = snapshot.KeepsChangeTimes(fd)
		unix.Close(fd)
	}
	s.group.SetLimit(runtime.GOMAXPROCS(0) - 1)
	visited := map[string]bool{}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		isCovered := dirs["."] && dir != "." || slices.ContainsFunc(slices.Collect(fsutil.Parents(dir)), func(parent string) bool { return dirs[parent] })
		if n := l.find(dir); n != nil && !isCovered && (dir == "." || s.enters(n, stampOf(folders.Stat(l.folders[side], dir)))) {
			s.visit(dir, n, dirs[dir])
			_ = s.group.Wait() // no visit fails
		}
	}
	for len(s.unjudged) > 0 {
		fresh := slices.DeleteFunc(s.unjudged, func(d difference) bool {
			defer func() { visited[d.path] = true }()
			return visited[d.path]
		})
		s.unjudged, s.found = nil, append(s.found, fresh...)
		if err := l.judge(side, fresh); err != nil {
			return nil, err
		}
		for _, d := range fresh {
			if s.enters(d.node, d.now) {
				s.visitSoon(d.path, d.node, true)
			}
		}
		_ = s.group.Wait()
	}
	slices.SortFunc(s.found, func(a, b difference) int { return strings.Compare(a.path, b.path) })
	found := slices.CompactFunc(s.found, func(a, b difference) bool { return a.path == b.path })
	var newest int64
	for _, d := range found {
		newest = max(newest, d.now.Changed)
	}
	settle(newest)
	l.unsaved = l.unsaved || s.relisted.Load()
	return found, nil
}

// settle waits until any write to a file with this change time would give it another.
func settle(changed int64) {
	if changed%int64(time.Second) == 0 { // the file system has no finer times
		changed += int64(time.Second)
	}
	for {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // Linux has it
		if ahead := time.Duration(changed - now.Nano()); ahead < 0 || ahead > 2*time.Second {
			return
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// enters reports whether a folder's entries have nodes. An ignored folder that only the copy has is one private change.
func (s *scanner) enters(n *node, now stamp) bool {
	if !now.isFolder() {
		return len(n.children) > 0
	}
	return n.class.goesOutward() || n.class == kept && (s.side == users || n.stamps[users].isFolder())
}

func (s *scanner) visitSoon(dir string, n *node, deep bool) {
	if !s.group.TryGo(func() error { s.visit(dir, n, deep); return nil }) {
		s.visit(dir, n, deep)
	}
}

func (s *scanner) visit(dir string, n *node, deep bool) {
	s.watch(s.side, dir, "")
	listed, isQuiet := s.compareKnown(dir, n, deep)
	if isQuiet {
		return
	}
	entries, err := folders.Read(s.folders[s.side], dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // what cannot be read has not been deleted
		if s.side == copied && n.class.goesOutward() {
			s.mu.Lock()
			s.unreadable = append(s.unreadable, dir)
			s.mu.Unlock()
		}
		return
	}
	listed.Entries = int64(len(entries))
	if listed.Changed != 0 && listed != n.listed[s.side] {
		n.listed[s.side] = listed
		s.relisted.Store(true)
	}
	seen := make(map[string]bool, len(entries))
	for _, e := range entries {
		name := e.Path[strings.LastIndexByte(e.Path, '/')+1:]
		if n.children[name] == nil {
			if n.children == nil {
				n.children = map[string]*node{}
			}
			n.children[name] = &node{}
		}
		seen[name] = true
		s.compare(difference{e.Path, n.children[name], n, stampOf(e)}, deep)
	}
	if len(seen) == len(n.children) {
		return
	}
	for name, child := range n.children {
		if !seen[name] && child.isEmpty() {
			delete(n.children, name)
		} else if !seen[name] {
			s.compare(difference{below(dir, name), child, n, stamp{}}, deep)
		}
	}
}

// compareKnown spares most folders the reading of their entries. It reports whether dir has the same entries as
// when it was last read, and no file among them has changed. It has then compared the folders among them.
func (s *scanner) compareKnown(dir string, n *node, deep bool) (now listing, _ bool) {
	fd, err := s.folders[s.side].Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return now, false
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || !s.hasFolderTimes || time.Since(time.Unix(stat.Ctim.Unix())) < 2*time.Second { // the next change could get the same time
		return now, false
	}
	now.Changed = stat.Ctim.Nano()
	if now.Changed != n.listed[s.side].Changed {
		return now, false
	}
	var dirs []difference
	for name, child := range n.children {
		before := child.stamps[s.side]
		switch {
		case !before.exists():
			continue
		case unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stampOfStat(&stat) != before || child.class == unknown:
			return now, false
		case before.isFolder() || len(child.children) > 0:
			dirs = append(dirs, difference{below(dir, name), child, n, before})
		}
		now.Entries++
	}
	if now != n.listed[s.side] {
		return now, false
	}
	for _, d := range dirs {
		s.compare(d, deep)
	}
	return now, true
}

func (s *scanner) compare(d difference, deep bool) {
	before := d.node.stamps[s.side]
	// The class of a path depends on its kind and its mode, on the user's side if that has it.
	needsClass := d.now.exists() && (d.node.class == unknown || d.now.Mode != before.Mode && (s.side == users || !d.node.stamps[users].exists()))
	if d.now != before || needsClass {
		s.mu.Lock()
		if needsClass {
			s.unjudged = append(s.unjudged, d)
		} else {
			s.found = append(s.found, d)
		}
		s.mu.Unlock()
	}
	if !needsClass && (deep || d.now != before) && s.enters(d.node, d.now) {
		s.visitSoon(d.path, d.node, true)
	}
}
