package project

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/notes"
)

// readStopped describes the merge, rebase, cherry-pick or revert that has stopped in the project, and
// returns what it needs of the history. The stash of the user's edits that it may have made stays behind.
func (p Project) readStopped(ctx context.Context) (*runproto.Stopped, []sharedRef, error) {
	const limit = 8 << 20 // for git am, the notes hold every patch
	stopped, err := notes.Read(p.Repo(ctx), p.GitDir, limit, "autostash", "MERGE_AUTOSTASH")
	if errors.Is(err, notes.ErrTooLarge) {
		return nil, nil, failure.Hint(errors.New("git's notes on the stopped rebase are larger than 8 MiB"), "finish it first, or add --clean")
	} else if err != nil {
		return nil, nil, err
	}
	// A cherry-pick or a revert needs only its commits and their parents, and not the rest of their branch.
	joinsBranches := notes.IsRebase(stopped) || slices.ContainsFunc(stopped.Files, func(f runproto.File) bool { return f.Path == "MERGE_HEAD" })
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
	return stopped, needed, nil
}

func (b *Bundle) dropStopped() {
	if b.Stopped != nil {
		b.Stopped, b.Warnings = nil, append(b.Warnings, "only the files of the stopped merge or rebase are sent, because its history is incomplete or too large")
	}
}
