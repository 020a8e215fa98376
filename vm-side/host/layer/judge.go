package layer

import (
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/private"
)

// An ignored folder with more than this is stacked and not copied.
var small = runproto.Limits{Files: 1000, Size: 32 << 20}

// judge gives each path of one side its class. The folders above them must have theirs.
func (l *Layer) judge(side side, paths []difference) error {
	if side == users {
		if err := l.findRepositories(paths); err != nil {
			return err
		}
	}
	asked := slices.DeleteFunc(slices.Clone(paths), func(d difference) bool { return d.parent.inside != plain || isOurs(d) })
	var usersRules rules
	if side == copied {
		usersRules = l.rulesOf(users)
	}
	ignored, err := l.ignoredBy(usersRules, asked)
	var more map[string]bool
	if err == nil && side == copied && l.hasOwnRules(asked) { // a command may ignore what it installs, and then install it
		more, err = l.ignoredBy(l.rulesOf(copied), asked)
		maps.Copy(ignored, more)
	}
	var formerly map[string]bool
	if err == nil && side == users {
		formerly, err = l.formerlyIgnored(slices.DeleteFunc(slices.Clone(paths), func(d difference) bool { return d.now.kind() != unix.S_IFREG || isOurs(d) }))
	}
	if err != nil {
		return err
	}
	judges := map[string]private.Folder{}
	for _, d := range paths {
		class, inside := l.classOf(side, d, ignored[d.path], formerly[d.path] && !formerly[path.Dir(d.path)], judges)
		l.setClass(d, class, inside)
	}
	l.unsaved = true
	return nil
}

// isOurs reports whether a path is a git folder, a temporary file of ours, or anything else that no tree can hold.
func isOurs(d difference) bool {
	name := path.Base(d.path)
	return strings.HasPrefix(name, ".qubicle-") || !d.now.isFile() && !d.now.isFolder() || !git.SafePath(d.path, git.File) && d.parent.inside != kept
}

func (l *Layer) classOf(side side, d difference, isIgnored, wasHidden bool, judges map[string]private.Folder) (_, inside class) {
	if isOurs(d) || slices.Contains(l.guarded, d.path) {
		return hidden, hidden
	}
	// An ignore file may be in the middle of being saved, and a command may have changed one. So only
	// Open takes a folder out of the ignored ones, and only git add or include does that for a file.
	before := d.node.inside
	wasSecret := before == hidden && d.node.stamps[users].isFile() && d.now.isFile() && d.parent.inside == plain
	isIgnored = isIgnored || wasSecret || !l.opening && before != unknown && before != plain && d.node.stamps[users].exists()
	inside = d.parent.inside
	isMade := side == copied || before == output
	switch {
	case wasHidden && !isMade:
		inside = hidden
	case inside != plain:
	case !isIgnored:
		return plain, plain
	case l.isOutput(d.path) && (d.now.isFolder() || isMade && l.isOutput(path.Dir(d.path))):
		inside = output
	case d.now.kind() == unix.S_IFREG && !config.IsYarnState(d.path):
		inside = hidden
	default:
		inside = kept
	}
	if side == users && inside != hidden && (!isMade || !d.node.stamps[copied].exists()) && l.isPrivate(d, judges) {
		inside = hidden
	}
	if inside == hidden && matchesAny(l.Profile.Include, d.path) {
		inside = kept
	}
	leadsOn := d.now.isFolder() && (slices.ContainsFunc(l.guarded, func(name string) bool { return fsutil.Within(name, d.path) }) ||
		inside == hidden && slices.ContainsFunc(l.Profile.Include, func(pattern config.ProjectPath) bool { return mayMatchBelow(string(pattern), d.path) }))
	if leadsOn || l.isTracked(d.path) {
		return plain, inside
	}
	return inside, inside
}

// setClass also stacks a large folder, and has a path that changes its class copied or removed anew.
func (l *Layer) setClass(d difference, class, inside class) {
	n := d.node
	isTop := d.now.isFolder() && d.parent.class == plain && (class == kept || class == output)
	if n.class == stacked && isTop && !l.NoOverlay && (d.now == n.stamps[users] || !n.stamps[users].exists()) {
		l.Large[d.path].IsOutput, n.inside = class == output, inside
		return
	}
	switch isChanged := n.class != unknown && n.class != class; {
	case isChanged && n.private && class.goesOutward() && (n.class != hidden || !n.stamps[users].exists()): // the command's change now counts
		n.stamps[copied], n.private = stale, false
		l.due[copied].add(path.Dir(d.path), false)
	case isChanged && l.keepsSeen && n.class.goesOutward() && class == hidden && n.stamps[copied].isFile():
		n.private = true
	case isChanged && n.stamps[users].exists() && (!n.class.goesOutward() || class == hidden):
		l.discard(d.path)
		delete(l.Large, d.path)
		*n = node{stamps: [2]stamp{users: stale}}
		l.due[users].add(path.Dir(d.path), false)
	}
	n.class, n.inside = class, inside
	if isTop {
		l.stackIfLarge(d.path, n)
	}
}

// rejudge applies the user's newest rules and tracked files to all that has a node.
func (l *Layer) rejudge() error {
	for level := []difference{{path: ".", node: l.top}}; len(level) > 0; {
		var next, own []difference
		for _, d := range level {
			if len(d.node.children) > 0 && d.path != "." && !l.stamp(users, d.path).isFolder() { // the next scan finds it gone
				continue
			}
			for name, child := range d.node.children {
				switch now := child.stamps[users]; {
				case now.exists() && now != stale:
					next = append(next, difference{below(d.path, name), child, d.node, now})
				case !child.private:
					child.class = unknown
				case !now.exists() && child.stamps[copied].exists():
					own = append(own, difference{below(d.path, name), child, d.node, child.stamps[copied]})
				}
			}
		}
		if err := errors.Join(l.judge(users, next), l.judge(copied, own)); err != nil {
			return err
		}
		level = next
	}
	l.RulesChanged = !l.opening
	return nil
}

// followNewRules is for a .gitignore that a command has changed. The copy keeps what it has of a file that is hidden from now on.
func (l *Layer) followNewRules() error {
	l.keepsSeen = true
	defer func() { l.keepsSeen = false }()
	for _, r := range l.Repositories {
		r.Seen = ""
	}
	if _, err := l.readRepositories(); err != nil {
		return err
	}
	return l.rejudge()
}

// isPrivate applies the rule of the ignored folder that a path of the user's is in, or is.
func (l *Layer) isPrivate(d difference, judges map[string]private.Folder) bool {
	dir, top := path.Dir(d.path), "."
	for name := range fsutil.Parents(d.path) {
		if l.find(name).inside != plain {
			top = name
		}
	}
	if _, known := judges[dir]; !known {
		judges[dir] = private.Below(filepath.Join(l.Project.Root, top)).In(filepath.Join(l.Project.Root, dir))
	}
	return judges[dir].IsPrivate(path.Base(d.path), folders.Entry{Mode: d.now.Mode}.FileMode()) || d.path == top+"/"+folders.BuildCache
}

// isOutput reports whether exec.output names a folder at or above a path. A pattern without a slash matches at any depth.
func (l *Layer) isOutput(name string) bool {
	for dir := range fsutil.SelfAndParents(name) {
		for _, pattern := range l.Profile.Exec.Output {
			if matches(string(pattern), dir) || matches(string(pattern), path.Base(dir)) {
				return true
			}
		}
	}
	return false
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name) // the configuration has checked it
	return ok || pattern == name || pattern == "."
}

func matchesAny(patterns []config.ProjectPath, name string) bool {
	for dir := range fsutil.SelfAndParents(name) {
		if slices.ContainsFunc(patterns, func(pattern config.ProjectPath) bool { return matches(string(pattern), dir) }) {
			return true
		}
	}
	return false
}

func mayMatchBelow(pattern, dir string) bool {
	parts, depth := strings.Split(pattern, "/"), strings.Count(dir, "/")+1
	return len(parts) > depth && matches(strings.Join(parts[:depth], "/"), dir)
}
