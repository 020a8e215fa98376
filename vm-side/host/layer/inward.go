package layer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// inward brings the user's changes into the copy. It leaves a path alone that a command has changed too.
func (l *Layer) inward() error {
	rulesChanged, err := l.readRepositories()
	if err != nil {
		return err
	}
	isNew := len(l.top.children) == 0
	rulesChanged = rulesChanged || l.opening && l.RulesChanged
	if l.opening {
		l.stackGrown()
	}
	for rulesChanged || len(l.due[users]) > 0 {
		if rulesChanged {
			if err := l.rejudge(); err != nil {
				return err
			}
		}
		dirs := l.due[users]
		l.due[users] = nil
		found, err := l.scan(users, dirs)
		if err != nil {
			return err
		}
		isRule := func(d difference) bool {
			isFolderNew := d.parent != l.top && !d.parent.stamps[users].exists()
			return path.Base(d.path) == ".gitignore" && d.parent.inside == plain && !isFolderNew
		}
		rulesChanged = !isNew && slices.ContainsFunc(found, isRule)
		if err := l.copyAll(found); err != nil {
			return err
		}
		if rulesChanged {
			for _, r := range l.Repositories {
				r.Seen = ""
			}
			if _, err := l.readRepositories(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Layer) copyAll(found []difference) error {
	l.unsaved = l.unsaved || len(found) > 0
	var tally snapshot.Tally
	var files []difference
	blocked := map[string]bool{}
	for _, d := range slices.Backward(found) {
		now := l.stamp(copied, d.path)
		switch {
		case d.node.class.goesOutward() && now != d.node.stamps[copied] && l.isSame(d.path, d.now, now):
			d.node.stamps = [2]stamp{d.now, now}
		case !l.clear(d, now):
			blocked[d.path] = true
			l.waiting[users].add(path.Dir(d.path), false)
		case d.now.isFile() && d.node.class != hidden && l.hasRoom(d):
			files = append(files, d)
			tally.Add(d.path, d.now.Size)
		case !d.now.isFolder() || d.node.class == hidden:
			d.node.stamps[users] = d.now
		}
	}
	if err := tally.Check("the project", l.Limits); err != nil {
		return err
	}
	for _, d := range found {
		if d.now.isFolder() && d.node.class != hidden && !blocked[d.path] {
			l.copyFolder(d)
		}
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for batch := range slices.Chunk(files, 64) {
		group.Go(func() error {
			for _, d := range batch {
				if err := l.copyFile(d); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	for _, d := range files {
		if path.Base(d.path) == "pyvenv.cfg" && d.node.class == kept {
			l.writeActivate(path.Dir(d.path))
		}
	}
	return err
}

// hasRoom keeps an ignored folder that grows while a sandbox runs from filling the disk. The next Open stacks it.
func (l *Layer) hasRoom(d difference) bool {
	if d.node.class != kept || l.opening {
		return true
	}
	hadRoom := l.copiedIgnored <= l.Limits.Size
	l.copiedIgnored += d.now.Size
	if l.copiedIgnored <= l.Limits.Size {
		return true
	} else if hadRoom {
		l.Say("your new ignored files, such as %s, are larger than max_size, so the rest reach only a sandbox that starts later", untrusted.Name(d.path))
	}
	l.Boot = "" // which has the next Open copy them
	return false
}

// clear takes out of the copy what cannot stay beside the user's new version. It reports false if a command's work is in the way.
func (l *Layer) clear(d difference, now stamp) bool {
	n := d.node
	if before := n.stamps[copied]; n.class.goesOutward() && now != before && (now.isFile() || before.isFile()) && (now.exists() || d.now.exists()) {
		return false
	}
	wasFolder := n.stamps[users].isFolder() || n.stamps[users] == stale && len(n.children) > 0
	switch {
	case n.class == stacked && d.now.isFolder() && (d.now.Inode == n.stamps[users].Inode || !n.stamps[users].isFolder()):
		return true
	case n.class == stacked:
		delete(l.Large, d.path)
		n.class, n.stamps[users] = unknown, stamp{} // it is judged again, as a new folder
		l.due[users].add(path.Dir(d.path), false)
	case path.Base(d.path) == ".git" && l.Repositories[path.Dir(d.path)] != nil:
		return true
	case n.class != hidden && now.kind() == d.now.kind() && (now.isFile() || wasFolder || n.class.goesOutward()):
		return true
	case now.isFolder() && n.class.goesOutward() && n.stamps[users] != stale && l.holdsWork(d.path):
		return !d.now.exists()
	}
	l.discard(d.path)
	n.stamps[copied], n.private = stamp{}, false
	if !d.now.isFolder() {
		n.children = nil
	}
	return true
}

// holdsWork reports whether a folder of the copy has a file that is yet to go outward.
func (l *Layer) holdsWork(dir string) bool {
	found, err := l.scan(copied, places{dir: true})
	return err != nil || slices.ContainsFunc(found, func(d difference) bool { return d.now.isFile() && d.node.class.goesOutward() })
}

func (l *Layer) stamp(side side, name string) stamp {
	return stampOf(folders.Stat(l.folders[side], name))
}

// isSame reports whether both sides have the same file.
func (l *Layer) isSame(name string, theirs, ours stamp) bool {
	if !theirs.isFile() || !ours.isFile() || theirs.Size != ours.Size {
		return false
	}
	buffer := make([]byte, 128<<10)
	a, errA := l.folders[users].Entry(git.SHA256, name, buffer)
	b, errB := l.folders[copied].Entry(git.SHA256, name, buffer)
	return errA == nil && errB == nil && a == b
}

// reset has the next inward replace the copy's version of a path with the user's.
func (l *Layer) reset(name string, n *node) {
	n.stamps, l.unsaved = [2]stamp{users: stale, copied: l.stamp(copied, name)}, true
	l.due[users].add(path.Dir(name), false)
}

// inCopy calls do with the copy's folder that holds name, which it makes if a command has removed it.
func (l *Layer) inCopy(name string, do func(dir int, base string) error) error {
	dir, err := l.folders[copied].Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) && path.Dir(name) != "." {
		_ = l.inCopy(path.Dir(name), func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o777) }) // the open reports it
		dir, err = l.folders[copied].Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	}
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	err = do(dir, path.Base(name))
	if errors.Is(err, unix.EACCES) && os.Chmod(fmt.Sprint("/proc/self/fd/", dir), 0o755) == nil { // a command has locked it
		err = do(dir, path.Base(name))
	}
	return err
}

// discard removes a path from the copy, with all below it.
func (l *Layer) discard(name string) {
	if l.stamp(copied, name).exists() {
		_ = l.inCopy(name, func(dir int, base string) error { return l.removeAt(dir, base) }) // what stays counts as a command's change
	}
}

// removeAt first moves a folder to where no sandbox can put a link in its way.
func (l *Layer) removeAt(dir int, base string) error {
	err := unix.Unlinkat(dir, base, 0)
	if !errors.Is(err, unix.EISDIR) {
		return err
	}
	if unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) == nil {
		return nil
	}
	trash := l.own + "/trash-" + rand.Text()
	return errors.Join(unix.Renameat(dir, base, unix.AT_FDCWD, trash), fsutil.RemoveAll(trash))
}

func (l *Layer) copyFolder(d difference) {
	if d.node.class == unknown { // clear has had it judged again
		return
	}
	if !l.stamp(copied, d.path).exists() && d.node.class != stacked {
		_ = l.inCopy(d.path, func(dir int, base string) error { return unix.Mkdirat(dir, base, d.now.Mode&0o777|0o700) }) // a command's file may be in the way
	}
	if now := l.stamp(copied, d.path); now.isFolder() || !d.node.class.goesOutward() {
		d.node.stamps = [2]stamp{d.now, now}
	}
}

// copyFile writes a file as the user has: in place, or under another name first. A watcher then sees the same as outside.
func (l *Layer) copyFile(d difference) error {
	n := d.node
	var err error
	if d.now.kind() == unix.S_IFLNK {
		err = l.copyLink(d.path)
	} else {
		err = l.copyContent(d)
	}
	if errors.Is(err, fs.ErrNotExist) && l.stamp(users, d.path) == d.now && n.class.goesOutward() || errors.Is(err, unix.EISDIR) {
		return nil // a command has put something else in its way, which outward deals with
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return failure.Hint(fmt.Errorf("cannot copy %s for the command: %w", untrusted.Name(d.path), err), "make room in %s", untrusted.Name(parent()))
	}
	now := l.stamp(copied, d.path)
	if err == nil && d.now.kind() == unix.S_IFREG && now.Modified != d.now.Modified { // a command has been quicker
		now = stale
	}
	n.stamps, n.private = [2]stamp{d.now, now}, false
	return nil
}

func (l *Layer) copyLink(name string) error {
	target, err := l.folders[users].Readlink(name)
	if errors.Is(err, unix.EINVAL) { // it is no link any more
		return fs.ErrNotExist
	}
	temporary := l.own + "/new-" + rand.Text()
	if err == nil {
		err = os.Symlink(target, temporary)
	}
	if err != nil {
		return err
	}
	return l.moveIn(temporary, name)
}

func (l *Layer) moveIn(temporary, name string) error {
	defer os.Remove(temporary)
	return l.inCopy(name, func(dir int, base string) error { return unix.Renameat(unix.AT_FDCWD, temporary, dir, base) })
}

func (l *Layer) copyContent(d difference) error {
	fd, _, err := l.folders[users].OpenRegular(d.path)
	if err != nil {
		return err
	}
	source := os.NewFile(uintptr(fd), d.path)
	defer source.Close()
	to, temporary := l.openInPlace(d), ""
	if to == nil {
		temporary = l.own + "/new-" + rand.Text()
		to, err = os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
	}
	size, err := io.Copy(to, source)
	if temporary == "" {
		err = errors.Join(err, to.Truncate(size))
	}
	modified := time.Unix(0, d.now.Modified)
	err = errors.Join(err, to.Chmod(fs.FileMode(d.now.Mode&0o777|0o400)), os.Chtimes(fmt.Sprint("/proc/self/fd/", to.Fd()), modified, modified), to.Close())
	if temporary == "" {
		d.node.stamps[copied] = l.stamp(copied, d.path) // half a file must not pass for a command's change
		return err
	} else if err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return l.moveIn(temporary, d.path)
}

// openInPlace returns nil unless the user has written into the same file, and the copy has no other name for it.
func (l *Layer) openInPlace(d difference) *os.File {
	if l.opening || d.node.stamps[users].Inode != d.now.Inode {
		return nil
	}
	fd, err := l.folders[copied].Open(d.path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink > 1 {
		unix.Close(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), d.path)
}

// writeActivate stands in for a virtualenv's own script, which is private.
func (l *Layer) writeActivate(dir string) {
	if !l.stamp(users, dir+"/pyvenv.cfg").isFile() || l.stamp(copied, dir+"/bin/activate").exists() {
		return
	}
	_ = folders.WriteActivate(l.folders[copied].Root, l.Project.Root, dir) // its programs work without it
	if n := l.find(dir + "/bin/activate"); n != nil {
		n.stamps[copied] = l.stamp(copied, dir+"/bin/activate")
	}
}
