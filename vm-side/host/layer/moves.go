package layer

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/change"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/review"
)

// move is a command's change to one file.
type move struct {
	difference
	// from is the folder that has the new version. done, if set, is called once the move has been dealt with.
	from *snapshot.Folder
	done func()
	git.Change
	// held is the reason why it stays out of the project, if there is one. isConflict is set if the user has changed the file too.
	held       string
	isConflict bool
}

// record notes that both sides have the move's version, unless the user has just saved another.
func (l *Layer) record(m *move) {
	if m.now.kind() == unix.S_IFREG {
		l.carryDetails(m.difference)
	}
	m.node.stamps, l.unsaved = [2]stamp{l.stamp(users, m.path), m.now}, true
	if m.done != nil {
		m.done()
	}
}

// carryDetails gives the user's file or folder what git does not record: a time, and permissions that a command
// has taken away. It gives none, and leaves a file alone that has a name outside the project too.
func (l *Layer) carryDetails(d difference) {
	fd, err := l.folders[users].Open(d.path, unix.O_PATH)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != d.now.kind() || !d.now.isFolder() && stat.Nlink > 1 {
		return
	}
	file, before := fmt.Sprint("/proc/self/fd/", fd), d.node.stamps[copied]
	if lost := before.Mode &^ d.now.Mode & map[bool]uint32{true: 0o077, false: 0o277}[d.now.isFolder()]; before != stale && before.kind() == d.now.kind() && lost != 0 {
		_ = unix.Chmod(file, stat.Mode&0o7777&^lost) // it may be another user's
	}
	// Build tools compare these times. One that a command has set by hand is left out.
	if modified := time.Unix(0, d.now.Modified); modified.After(l.began.Add(-time.Second)) && modified.Before(time.Now()) {
		_ = os.Chtimes(file, time.Time{}, modified)
	}
}

// recordAll is record for moves that have arrived, or that both sides had made.
func (l *Layer) recordAll(moves []*move, format git.Format) {
	var newest int64
	for _, m := range moves {
		l.record(m)
		newest = max(newest, m.node.stamps[users].Changed)
	}
	settle(newest)
	buffer := make([]byte, 128<<10)
	for _, m := range moves {
		if e, _ := l.folders[users].Entry(format, m.path, buffer); e.ID != m.NewID && (m.NewMode != git.Absent || e.Mode != git.Absent && e.Mode != git.Folder) {
			m.node.stamps[users] = stale
			l.due[users].add(path.Dir(m.path), false)
		}
	}
}

// findMoves sorts the copy's differences into files and folders that go outward, and deals with the private ones.
func (l *Layer) findMoves() (moves []*move, dirs []difference, _ error) {
	if err := l.noteReplaced(); err != nil {
		return nil, nil, err
	}
	due := l.due[copied]
	l.due[copied] = nil
	found, err := l.scan(copied, due)
	l.unsaved = l.unsaved || len(found) > 0
	for _, d := range found {
		n := d.node
		if !n.class.goesOutward() {
			isGit := path.Base(d.path) == ".git" && n.stamps[users].exists() || strings.HasPrefix(path.Base(d.path), ".qubicle-")
			isSame := d.now.kind() == n.stamps[users].kind() && !d.now.isFile() && (n.class != hidden || !d.now.exists())
			n.stamps[copied], n.private = d.now, !isGit && !isSame && n.class != stacked && (n.class != hidden || d.now.exists())
			if n.private && (d.now.isFile() || d.now.isFolder() || !d.now.exists()) {
				l.notePrivate(d.path)
			}
			continue
		}
		l.waiting[copied].add(path.Dir(d.path), false)
		if d.now.isFile() || n.stamps[users].isFile() || n.stamps[copied].isFile() {
			moves = append(moves, &move{difference: d, from: l.folders[copied]})
		}
		if !d.now.isFile() {
			dirs = append(dirs, d)
		}
	}
	return append(moves, l.stackedOutput()...), dirs, err
}

// withoutUnchanged hashes both sides, records the moves that change nothing, and returns the others.
func (l *Layer) withoutUnchanged(moves []*move, format git.Format) ([]*move, error) {
	var tally snapshot.Tally
	for _, m := range moves {
		tally.Add(m.path, m.now.Size)
	}
	if err := tally.Check("what the command has changed", l.Limits); err != nil {
		return nil, err
	}
	var changed, same []*move
	none, buffer := strings.Repeat("0", len(format.EmptyBlob())), make([]byte, 128<<10)
	for _, m := range moves {
		mine, err := m.from.Entry(format, m.path, buffer)
		if err != nil && m.now.isFile() { // a whiteout or a pipe counts as no file
			l.unreadable = append(l.unreadable, m.path)
			continue
		}
		theirs, err := l.folders[users].Entry(format, m.path, buffer)
		m.Change = git.Change{Path: m.path, OldMode: git.Absent, NewMode: git.Absent, OldID: none, NewID: none}
		if mine.ID != "" {
			m.NewMode, m.NewID = mine.Mode, mine.ID
		}
		if theirs.ID != "" {
			m.OldMode, m.OldID = theirs.Mode, theirs.ID
		}
		if now, before := l.stamp(users, m.path), m.node.stamps[users]; err == nil && m.Old() == m.New() {
			same = append(same, m)
			continue
		} else if err != nil || now != before && (now.isFile() || before.isFile()) {
			m.held, m.isConflict = "you have changed it too", true
		}
		changed = append(changed, m)
	}
	l.recordAll(same, format)
	return changed, nil
}

// storeMoves puts both versions of each file into objects. It leaves out a file that has changed again.
func (l *Layer) storeMoves(moves []*move, objects git.Store) ([]*move, error) {
	paths := map[*snapshot.Folder][]string{}
	for _, m := range moves {
		if m.NewMode != git.Absent {
			paths[m.from] = append(paths[m.from], m.path)
		}
		if m.OldMode != git.Absent && !m.isConflict {
			paths[l.folders[users]] = append(paths[l.folders[users]], m.path)
		}
	}
	stored := map[*snapshot.Folder]map[string]git.Entry{}
	for folder, names := range paths { // one after the other, since for a renamed file both would write the same pack
		entries, err := folder.Store(objects, names)
		if err != nil {
			return nil, err
		}
		stored[folder] = map[string]git.Entry{}
		for _, e := range entries {
			stored[folder][e.Path] = e
		}
	}
	return slices.DeleteFunc(moves, func(m *move) bool {
		if e, found := stored[m.from][m.path]; found {
			m.NewMode, m.NewID = e.Mode, e.ID
		} else if m.NewMode != git.Absent {
			return true
		}
		if m.OldMode != git.Absent && stored[l.folders[users]][m.path] != m.Old() {
			m.held, m.isConflict = "you have changed it too", true
		}
		return false
	}), nil
}

func changesOf(moves []*move) (changes []git.Change) {
	for _, m := range moves {
		changes = append(changes, m.Change)
	}
	return changes
}

// review holds the moves that must not arrive by themselves, and returns what is noted of the others.
func (l *Layer) review(moves []*move, objects git.Store) (noted []review.Finding, _ error) {
	moves = slices.DeleteFunc(slices.Clone(moves), func(m *move) bool { return m.isConflict })
	isOutput, byPath := map[string]bool{}, map[string]*move{}
	for _, m := range moves {
		isOutput[m.path], byPath[m.path], m.held = m.node.class == output, m, l.guards.Reason(m.path)
		if !git.SafePath(m.path, m.NewMode) {
			return nil, fmt.Errorf("%s cannot be a link", untrusted.Name(m.path))
		}
	}
	findings, err := review.Command(l.ctx, l.Project, objects, changesOf(moves), isOutput)
	for _, f := range findings {
		if f.Level == review.Held {
			byPath[string(f.Path)].held = f.Reason
		} else {
			noted = append(noted, f)
		}
	}
	return noted, err
}

// modes returns the permissions that new files and folders have in the copy. Naming a folder also keeps it when it is emptied.
func (l *Layer) modes(moves []*move) (modes []change.Permission) {
	seen := map[string]bool{}
	for _, m := range moves {
		if m.OldMode == git.Absent && m.NewMode.Regular() {
			modes = append(modes, change.Permission{Path: exact.String(m.path), Mode: m.now.Mode&0o755 | 0o400})
		}
		for dir := range fsutil.Parents(m.path) {
			if seen[dir] {
				break
			}
			seen[dir] = true
			if now := stampOf(folders.Stat(m.from, dir)); now.isFolder() {
				modes = append(modes, change.Permission{Path: exact.String(dir + "/"), Mode: now.Mode&0o755 | 0o700})
			}
		}
	}
	return modes
}

// moveFolders makes and removes the empty folders that a command has, which hold nothing to review or to undo.
func (l *Layer) moveFolders(dirs []difference, isOver bool) {
	inProject := func(name string, do func(dir int, base string) error) {
		if dir, err := l.folders[users].Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY); err == nil {
			_ = do(dir, path.Base(name)) // the user may have something there
			unix.Close(dir)
		}
	}
	for _, d := range slices.Backward(dirs) {
		if !d.now.isFolder() && d.node.stamps[users].isFolder() {
			inProject(d.path, func(dir int, base string) error { return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) })
		}
	}
	for _, d := range dirs {
		if d.now.isFolder() && !d.node.stamps[users].isFolder() && review.HeldName(d.path) == "" && l.guards.Reason(d.path) == "" && !review.CompletesRepository(l.folders[users], d.path) {
			inProject(d.path, func(dir int, base string) error { return unix.Mkdirat(dir, base, d.now.Mode&0o755|0o700) })
		}
		if d.now.isFolder() {
			l.carryDetails(d)
		}
		if theirs := l.stamp(users, d.path); theirs.kind() == d.now.kind() {
			d.node.stamps = [2]stamp{theirs, d.now}
		} else if isOver && (d.now.isFolder() || !d.now.exists()) {
			l.reset(d.path, d.node)
		}
	}
}
