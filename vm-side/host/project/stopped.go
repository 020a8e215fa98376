package project

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// maxStopped bounds git's notes, which for git am hold every patch.
const maxStopped = 8 << 20

// readStopped describes the merge, rebase, cherry-pick or revert that has stopped in the project, and
// returns what it needs of the history. The stash of the user's edits that it may have made stays behind.
func (p Project) readStopped(ctx context.Context) (*runproto.Stopped, []sharedRef, error) {
	stopped, gitDir, size := &runproto.Stopped{}, os.DirFS(p.GitDir), int64(0)
	for _, top := range slices.Concat(git.StoppedMarks, []string{"MERGE_MSG", "MERGE_MODE", "REBASE_HEAD"}) {
		err := fs.WalkDir(gitDir, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || entry.Name() == "autostash" {
				return err
			}
			content, err := fs.ReadFile(gitDir, name)
			stopped.Files, size = append(stopped.Files, runproto.File{Path: exact.String(name), Content: content}), size+int64(len(content))
			if size > maxStopped {
				return failure.Hint(errors.New("git's notes on the stopped rebase are larger than 8 MiB"), "finish it first, or add --clean")
			}
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
	}
	repo := p.Repo(ctx)
	err := repo.Records(git.Terminated(namedCommits(stopped.Files), '\n'), '\n', func(id string) error {
		if syntax.LowerHex.Matches(id) && !slices.Contains(stopped.Commits, id) {
			stopped.Commits = append(stopped.Commits, id)
		}
		return nil
	}, "cat-file", "--batch-check=%(objectname)")
	if err == nil {
		stopped.Index, err = stagedEntries(repo)
	}
	// A cherry-pick or a revert needs only its commits and their parents, and not the rest of their branch.
	joinsBranches := slices.ContainsFunc(stopped.Files, func(f runproto.File) bool {
		return f.Path == "MERGE_HEAD" || strings.HasPrefix(string(f.Path), "rebase-")
	})
	var needed []sharedRef
	for _, id := range stopped.Commits {
		needed = append(needed, sharedRef{commit: id, needed: joinsBranches})
	}
	for _, file := range stopped.Files { // a rebase ends by moving its branch
		if name := strings.TrimSpace(string(file.Content)); path.Base(string(file.Path)) == "head-name" && strings.HasPrefix(name, "refs/heads/") {
			if id := p.commitOf(ctx, name); id != "" {
				needed = slices.Insert(needed, 0, sharedRef{runproto.Ref{Name: name, ID: id}, id, true})
			}
		}
	}
	return stopped, needed, err
}

// namedCommits returns a revision for each word in git's notes that may be a commit that it will need.
func namedCommits(files []runproto.File) (revisions []string) {
	for _, file := range files {
		name := path.Base(string(file.Path))
		if !strings.HasSuffix(name, "_HEAD") && !strings.HasSuffix(name, "todo") && !slices.Contains([]string{"onto", "orig-head", "head", "stopped-sha"}, name) {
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

func (b *Bundle) dropStopped() {
	if b.Stopped != nil {
		b.Stopped, b.Warnings = nil, append(b.Warnings, "only the files of the stopped merge or rebase are sent, because its history is incomplete or too large")
	}
}
