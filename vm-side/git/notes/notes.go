// Package notes reads and checks git's notes on a merge, rebase, cherry-pick or revert that has
// stopped, so that it can continue in another repository.
package notes

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// labels is the folder of the refs that rebase --rebase-merges makes.
const labels = "refs/rewritten"

// Tops are the entries of a git folder that hold the notes.
var Tops = slices.Concat(git.StoppedMarks, []string{"MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "REBASE_HEAD", labels})

// ErrTooLarge means that the notes are past the limit of Read.
var ErrTooLarge = errors.New("git's notes are too large")

// Read describes what has stopped in repo, less the files with the names in skipped.
func Read(repo git.Repo, gitDir string, limit int64, skipped ...string) (*runproto.Stopped, error) {
	stopped, dir := &runproto.Stopped{}, os.DirFS(gitDir)
	for _, top := range Tops {
		err := fs.WalkDir(dir, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || slices.Contains(skipped, entry.Name()) {
				return err
			}
			if info, err := entry.Info(); err != nil || info.Size() > limit {
				return cmp.Or(err, ErrTooLarge)
			}
			content, err := fs.ReadFile(dir, name)
			stopped.Files, limit = append(stopped.Files, runproto.File{Path: exact.String(name), Content: content}), limit-int64(len(content))
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	err := repo.Records(git.Terminated(namedCommits(stopped.Files), '\n'), '\n', func(id string) error {
		if syntax.LowerHex.Matches(id) && !slices.Contains(stopped.Commits, id) {
			stopped.Commits = append(stopped.Commits, id)
		}
		return nil
	}, "cat-file", "--batch-check=%(objectname)")
	if err == nil {
		stopped.Index, err = stagedEntries(repo)
	}
	return stopped, err
}

// namedCommits returns a revision for each word in git's notes that may be a commit that it will need.
func namedCommits(files []runproto.File) (revisions []string) {
	for _, file := range files {
		name := path.Base(string(file.Path))
		if !fsutil.Within(string(file.Path), labels) && !strings.HasSuffix(name, "_HEAD") && !strings.HasSuffix(name, "todo") && !strings.EqualFold(strings.TrimPrefix(name, "MERGE_"), "autostash") && !slices.Contains([]string{"onto", "orig-head", "head", "stopped-sha"}, name) {
			continue
		}
		for line := range strings.Lines(string(file.Content)) {
			words := strings.Fields(line) // such as "fixup -C 1a2b3c4 subject"
			if i := slices.IndexFunc(words, func(word string) bool { return len(word) >= 4 && syntax.LowerHex.Matches(word) }); i >= 0 && i < 3 && line[0] != '#' {
				revisions = append(revisions, words[i]+"^{commit}")
			}
		}
	}
	return revisions
}

// stagedEntries returns what turns an index of HEAD into the user's. An unmerged path is removed first.
func stagedEntries(repo git.Repo) ([]string, error) {
	records, err := repo.List(nil, "diff-index", "--cached", "-z", "--no-renames", "--ita-invisible-in-index", "HEAD")
	var changes []git.Change
	for pair := range slices.Chunk(records, 2) {
		c, _, parseErr := git.ParseRawChange(pair[0])
		c.Path = pair[len(pair)-1]
		changes, err = append(changes, c), errors.Join(err, parseErr)
	}
	unmerged, listErr := repo.List(nil, "ls-files", "-z", "--unmerged")
	return append(git.IndexInfo(changes), unmerged...), errors.Join(err, listErr)
}

// IsRebase reports whether a rebase has stopped, which leaves HEAD on no branch.
func IsRebase(stopped *runproto.Stopped) bool {
	return stopped != nil && slices.ContainsFunc(stopped.Files, func(f runproto.File) bool { return path.Base(string(f.Path)) == "head-name" })
}

// Check reports whether a guest's notes stay in their place in a git folder, and name only objects
// that store has. Their content is for the next guest's git alone.
func Check(store git.Store, untrustedNotes *runproto.Stopped) bool {
	for _, file := range untrustedNotes.Files {
		isInPlace := slices.ContainsFunc(Tops, func(top string) bool { return fsutil.Within(string(file.Path), top) })
		if !isInPlace || !git.SafePath(string(file.Path), git.File) || strings.Contains(string(file.Path), "\x00") {
			return false
		}
	}
	ids := slices.Clone(untrustedNotes.Commits)
	for _, record := range untrustedNotes.Index {
		e, err := git.ParseIndexEntry(record)
		if err != nil || !git.SafePath(e.Path, e.Mode) || strings.Contains(record, "\x00") || !strings.HasPrefix(record, string(e.Mode)+" "+e.ID+" ") {
			return false
		} else if e.Mode != git.Absent && e.Mode != git.Submodule {
			ids = append(ids, e.ID)
		}
	}
	if slices.ContainsFunc(ids, func(id string) bool { return !store.Format.IsID(id) }) {
		return false
	}
	var kinds strings.Builder
	want := strings.Repeat("commit\n", len(untrustedNotes.Commits)) + strings.Repeat("blob\n", len(ids)-len(untrustedNotes.Commits))
	return store.Run(git.Terminated(ids, '\n'), &kinds, "cat-file", "--batch-check=%(objecttype)") == nil && kinds.String() == want
}
