package change

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// The user can save a file at any moment, so no rename in this file overwrites its target.
// The old file moves to a temporary name, and is deleted only if it still has the expected
// content.

// writerTimeout is how long a program may take to finish saving a file.
const writerTimeout = time.Second

var (
	// ErrChanged means that a file was saved while it was about to be changed. Another try may succeed.
	ErrChanged = errors.New("was changed just now")
	// ErrOpen means that a program may yet write to a file that was to be changed.
	ErrOpen = errors.New("open for writing, and what it writes next would be lost")
)

func changed(name string) error {
	return failure.Hint(fmt.Errorf("%s %w", untrusted.Name(name), ErrChanged), "your edit is safe; try again")
}

// Temporary names are derived from the path, so that a rollback can find them after a
// crash. A staged file has stagedSuffix. A file that is being deleted has spareSuffix, and
// so does a replaced file on a file system that cannot exchange two names.
const stagedSuffix, spareSuffix = ".tmp", ".old.tmp"

func temporaryName(dir, name, suffix string) string {
	return path.Join(dir, fmt.Sprintf(".qubicle-%.10x%s", sha256.Sum256([]byte(name)), suffix))
}

// temporaries returns the temporary names for name that are in use, the staged one first.
func (w writer) temporaries(name string) []string {
	var candidates []string
	for step := range fsutil.SelfAndParents(name) {
		candidates = append(candidates, temporaryName(path.Dir(step), name, stagedSuffix))
	}
	return slices.DeleteFunc(append(candidates, temporaryName(path.Dir(name), name, spareSuffix)), func(candidate string) bool {
		info, err := w.folder.Lstat(candidate)
		return err != nil || info.Mode == git.Absent
	})
}

// displaced is a file that was moved to a temporary name and had the expected content.
type displaced struct {
	change git.Change
	name   string
	stat   unix.Stat_t
}

// displace moves the old file of c to a temporary name, and moves the staged file, if any,
// to c.Path.
func (w writer) displace(c git.Change, staged string) (displaced, error) {
	d := displaced{change: c, name: temporaryName(path.Dir(c.Path), c.Path, spareSuffix)}
	if _, err := w.expect(c.Path, c); err != nil {
		return d, err
	}
	var err error
	if staged == "" {
		err = w.move(c.Path, d.name)
	} else {
		d.name, err = w.exchange(staged, c.Path)
	}
	if errors.Is(err, unix.ENOENT) {
		return d, changed(c.Path)
	} else if err != nil {
		return d, cannot(map[bool]string{true: "remove", false: "write"}[staged == ""], c.Path, err)
	}
	d.stat, err = w.expect(d.name, c)
	// If the file has changed, move it back at once, before the user can edit the wrong
	// version. If that fails, the rollback tries again.
	if err != nil && staged == "" {
		_ = w.move(d.name, c.Path)
	} else if err != nil {
		_, _ = w.exchange(d.name, c.Path)
	}
	return d, err
}

// expect returns an error unless the file at name is the old version in c and no program
// has it open for writing.
func (w writer) expect(name string, c git.Change) (unix.Stat_t, error) {
	if !w.awaitWriters(name) {
		return unix.Stat_t{}, fmt.Errorf("a program has %s %w", untrusted.Name(c.Path), ErrOpen)
	}
	info, err := w.folder.Lstat(name)
	mode, copied := w.copiedModes[c.Path]
	if err != nil || copied && mode != info.Stat.Mode || !same(w.entry(name), c.Old()) {
		return info.Stat, changed(c.Path)
	}
	return info.Stat, nil
}

// awaitWriters waits until no program has the file open for writing, and returns false after writerTimeout.
func (w writer) awaitWriters(name string) bool {
	for deadline := time.Now().Add(writerTimeout); w.folder.IsBeingWritten(name); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// discard deletes a displaced file, unless it has changed since it was checked.
func (w writer) discard(d displaced) error {
	info, err := w.folder.Lstat(d.name)
	if err != nil || info.Stat.Size != d.stat.Size || info.Stat.Mtim != d.stat.Mtim {
		return changed(d.change.Path)
	}
	return cannot("remove", d.change.Path, w.remove(d.name, 0))
}

// putBack restores or deletes one temporary file of an interrupted write of the change c.
// It reports whether c.Path is now known not to hold that change. If it could neither
// restore nor delete the file, it renames the file and returns the new name.
func (w writer) putBack(temporary string, c git.Change) (untouched bool, kept string, err error) {
	if same(w.entry(temporary), c.New()) {
		return true, "", w.remove(temporary, 0)
	}
	expected := c.Old()
	switch now := w.entry(c.Path); {
	case now.Mode == git.Absent && strings.HasSuffix(temporary, spareSuffix):
		return true, "", w.move(temporary, c.Path)
	case same(now, c.New()) && now.Mode != git.Absent:
		temporary, err = w.exchange(temporary, c.Path)
		if err != nil {
			return false, "", err
		}
		expected, untouched = c.New(), true
	}
	// A replaced file can be deleted, because the rollback merges its content back. A deleted
	// file is kept, because the rollback has nothing to merge it with.
	if c.NewMode != git.Absent && w.awaitWriters(temporary) && same(w.entry(temporary), expected) {
		return untouched, "", w.remove(temporary, 0)
	}
	const longestStem = 200
	stem := path.Base(c.Path)
	stem = path.Join(path.Dir(temporary), stem[:min(len(stem), longestStem)])
	for n := 1; ; n++ {
		kept = fmt.Sprintf("%s.qubicle-kept-%d", stem, n)
		if err := w.move(temporary, kept); !errors.Is(err, unix.EEXIST) {
			return untouched, kept, err
		}
	}
}

// entry describes the file at name. An unreadable file gets a mode that equals no tree
// entry.
func (w writer) entry(name string) git.Entry {
	entry, err := w.folder.Entry(w.format, name, w.buffer)
	if err != nil {
		return git.Entry{Mode: snapshot.Special}
	}
	return entry
}

// exchange puts the file with a temporary name at name, and returns the
// temporary name of what was there.
func (w writer) exchange(temporary, name string) (string, error) {
	err := w.between(temporary, name, func(fromDir int, from string, toDir int, to string) error {
		return unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_EXCHANGE)
	})
	if !unsupported(err) {
		return temporary, err
	}
	other := temporaryName(path.Dir(name), name, spareSuffix)
	if other == temporary {
		other = temporaryName(path.Dir(name), name, stagedSuffix)
	}
	if err := w.move(name, other); err != nil {
		return other, err
	}
	return other, w.move(temporary, name)
}

// move renames a file, and fails with EEXIST if the new name is taken.
func (w writer) move(oldName, newName string) error {
	return w.between(oldName, newName, func(fromDir int, from string, toDir int, to string) error {
		err := unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_NOREPLACE)
		if !unsupported(err) {
			return err
		}
		// No other program creates our temporary names, so a plain rename to one is safe. For any
		// other name, creating a hard link fails atomically if the name is taken.
		if !strings.HasSuffix(to, stagedSuffix) || !strings.HasPrefix(to, ".qubicle-") {
			switch err := unix.Linkat(fromDir, from, toDir, to, 0); {
			case err == nil:
				return unix.Unlinkat(fromDir, from, 0)
			case unix.Fstatat(toDir, to, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil:
				return unix.EEXIST
			}
		}
		return unix.Renameat(fromDir, from, toDir, to)
	})
}

// unsupported reports whether the file system rejected the flags of renameat2, as NFS and
// some FUSE file systems do.
func unsupported(err error) bool { return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) }

func (w writer) between(from, to string, do func(fromDir int, from string, toDir int, to string) error) error {
	return w.in(from, func(fromDir int, fromBase string) error {
		return w.in(to, func(toDir int, toBase string) error { return do(fromDir, fromBase, toDir, toBase) })
	})
}
