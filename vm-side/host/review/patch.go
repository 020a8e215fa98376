package review

import (
	"bufio"
	"context"
	"io"
	"path/filepath"
	"slices"

	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox/scratch"
)

// Git holds a whole file in memory to write its patch or to compare it with a
// renamed one. This file keeps git from doing either with a large file.

// largeFiles describes the changed files that are over largestShown.
type largeFiles struct {
	ids []string
	// added and deleted are set if git could take such a file for one side of a rename.
	added, deleted bool
}

func findLarge(store git.Store, changes []git.Change) (largeFiles, error) {
	var ids []string
	for _, c := range changes {
		ids = append(ids, c.OldID, c.NewID)
	}
	sizes, err := store.Sizes(ids)
	var large largeFiles
	for id, size := range sizes {
		if size > largestShown {
			large.ids = append(large.ids, id)
		}
	}
	for _, c := range changes {
		size := max(sizes[c.OldID], sizes[c.NewID])
		// Git compares two files only if the smaller has at least half the size.
		large.added = large.added || size > largestShown/2 && c.OldMode == git.Absent
		large.deleted = large.deleted || size > largestShown/2 && c.NewMode == git.Absent
	}
	return large, err
}

const exactRenames = "--find-renames=100%"

func (l largeFiles) renameOption() string {
	if len(l.ids) > 0 && l.added && l.deleted {
		return exactRenames
	}
	return "--find-renames"
}

// Diff is a git command that prints changes.
type Diff struct {
	store   git.Store
	changes []git.Change
	args    []string
	large   largeFiles
	// paths, if any, limit the diff to those files and folders.
	paths []string
}

// Only returns the diff of just these files and folders.
func (d Diff) Only(paths ...string) Diff {
	d.paths = paths
	return d
}

func (d Diff) command(options ...string) []string {
	args := slices.Concat(d.args, options, []string{"--"})
	for _, path := range d.paths {
		args = append(args, ":(literal)"+path)
	}
	return args
}

// Covers reports whether the diff would show a change to path.
func (d Diff) Covers(path string) bool {
	return len(d.paths) == 0 || slices.ContainsFunc(d.paths, func(name string) bool { return Covers(name, path) })
}

// Changes returns the files that the whole diff changes.
func (d Diff) Changes() []git.Change { return d.changes }

// TreeDiff describes the changes between two trees. With renames, it shows a moved file as such.
func TreeDiff(store git.Store, from, to string, renames bool) (Diff, error) {
	changes, err := store.Changes(from, to)
	if err != nil {
		return Diff{}, err
	}
	d := Diff{store: store, changes: changes, args: []string{"diff-tree", "-r", from, to}}
	d.large, err = findLarge(store, changes)
	if err == nil && renames {
		return d.withRenames()
	}
	d.args = append(d.args, "--full-index")
	return d, err
}

// withRenames shows moved files as such. Git would not show a text that it takes for a changed
// copy of a binary file, so only unchanged files count as moved if a binary one is deleted.
func (d Diff) withRenames() (Diff, error) {
	option := d.large.renameOption()
	if slices.ContainsFunc(d.changes, func(c git.Change) bool { return c.OldMode == git.Absent }) {
		deletesBinary, err := d.wasBinary(func(c git.Change) bool { return c.NewMode == git.Absent })
		if err != nil {
			return d, err
		} else if deletesBinary {
			option = exactRenames
		}
	}
	d.args = append(d.args, option)
	return d, nil
}

// MayHideText reports whether the diff changes a binary or very large file. Git then does not show
// the new content either, even if that is text.
func (d Diff) MayHideText() (bool, error) {
	return d.wasBinary(func(c git.Change) bool { return c.NewMode != git.Absent })
}

// wasBinary reports whether one of the chosen changes starts from a file that git does not show.
func (d Diff) wasBinary(chosen func(git.Change) bool) (found bool, err error) {
	var ids []string
	for _, c := range d.changes {
		if c.OldMode.Regular() && c.OldID != c.NewID && chosen(c) {
			ids = append(ids, c.OldID)
		}
	}
	if slices.ContainsFunc(d.large.ids, func(id string) bool { return slices.Contains(ids, id) }) {
		return true, nil
	}
	err = d.store.Blobs(ids, func(_ int, content io.Reader) error {
		start, err := io.ReadAll(io.LimitReader(content, binaryPrefix))
		found = found || slices.Contains(start, 0)
		return err
	})
	return found, err
}

// CommitDiff describes each commit that is reachable from tips but not from those that are known.
func CommitDiff(store git.Store, known, tips []string) (Diff, error) {
	commits, err := store.NewCommits(known, tips, -1)
	if err != nil {
		return Diff{}, err
	}
	var changes []git.Change
	err = store.EachCommitChange(commits, func(c git.Change) error {
		changes = append(changes, c)
		return nil
	})
	if err != nil {
		return Diff{}, err
	}
	d := Diff{store: store, changes: changes, args: append([]string{"log", "--reverse", "--root", "-m", "--format=fuller", "--no-expand-tabs"}, tips...)}
	d.args = append(d.args, git.Excluding(known...)...)
	d.large, err = findLarge(store, changes)
	if err != nil {
		return d, err
	}
	return d.withRenames()
}

// WriteExact writes a patch that git apply takes, binary files included, or only its statistics.
func (d Diff) WriteExact(w io.Writer, stat bool) error {
	// The wrapper keeps git from writing to the descriptor directly, so that a closed pipe
	// ends this process quietly instead of making git fail.
	w = struct{ io.Writer }{w}
	switch {
	case stat:
		return Differ(d.store).Run(nil, w, d.command("--stat")...)
	case len(d.large.ids) == 0:
		return Differ(d.store).Run(nil, w, d.command("--patch", "--binary")...)
	}
	complete := func(untrustedPatch *bufio.Reader) error { return addBinaryHunks(w, untrustedPatch, d.writeLiteral) }
	return d.streamPatch(Differ(d.store), complete, "--patch", "--full-index")
}

// WriteEscaped writes the patch or its statistics for a terminal.
func (d Diff) WriteEscaped(w io.Writer, stat, colour bool) error {
	render := func(untrustedPatch *bufio.Reader) error { return Render(w, untrustedPatch, colour && !stat) }
	repo := Differ(d.store).Configured("core.quotePath", "false")
	if stat {
		return repo.Stream(nil, render, d.command("--stat")...)
	}
	return d.streamPatch(repo, render, "--patch")
}

// streamPatch calls read with a patch that names binary and large files but omits their
// content.
func (d Diff) streamPatch(repo git.Repo, read func(untrustedPatch *bufio.Reader) error, options ...string) error {
	if len(d.large.ids) > 0 {
		folder, err := scratch.New()
		if err != nil {
			return err
		}
		defer folder.Remove()
		repo, err = withPlaceholders(repo, d.store, folder.Path("."), d.large.ids)
		if err != nil {
			return err
		}
	}
	return repo.Stream(nil, read, d.command(options...)...)
}

// withPlaceholders returns a view of store in which git reads a few binary bytes in
// place of each object of ids. It uses replacement refs in the empty folder dir.
func withPlaceholders(repo git.Repo, store git.Store, dir string, ids []string) (git.Repo, error) {
	if _, err := git.CreateStore(context.Background(), dir, store.Format); err != nil {
		return repo, err
	}
	repo = repo.With("GIT_DIR="+dir, "GIT_SHALLOW_FILE="+filepath.Join(store.Dir, "shallow")).
		Without("GIT_NO_REPLACE_OBJECTS").Borrowing(store.Objects())
	for _, id := range ids {
		placeholder, err := repo.Filter("\x00"+id, "hash-object", "-w", "--stdin")
		if err == nil {
			err = repo.Run(nil, nil, "update-ref", "refs/replace/"+id, placeholder)
		}
		if err != nil {
			return repo, err
		}
	}
	return repo, nil
}
