package runner

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/private"
)

// maxSentByDefault is how much a run sends of the folders that the user has not asked to
// borrow. More would make every start slow.
const maxSentByDefault = 1 << 30

// environment is what a guest gets besides the project's files.
type environment struct {
	borrow runproto.Borrow
	// archive is the content of all borrowed folders, if that is sent.
	archive    []folders.Part
	publicKeys []byte
	notices    []string
}

func (e *environment) note(text string) { e.notices = append(e.notices, text) }

func (e *environment) find(ctx context.Context, p plan.Run, scratch string) error {
	if p.Workspace != runproto.NoAccess {
		settings, err := p.Project.Settings(ctx)
		if err != nil {
			return err
		}
		e.publicKeys = plan.PublicKeys(ctx, p.Settings, settings)
		if !p.Piped {
			e.borrow, e.notices, err = p.Project.FindBorrowed(ctx, filepath.Join(scratch, "borrow"), p.Settings)
		}
		if err != nil {
			return err
		}
	}
	if p.Placement.SendsFolders && len(e.borrow.Folders())+len(p.Caches) > 0 {
		return e.listBorrowed(p)
	}
	return nil
}

// listBorrowed prepares the archive for a guest that cannot read this machine's files.
func (e *environment) listBorrowed(p plan.Run) error {
	room := p.Limits()
	for _, name := range p.Caches {
		root, err := snapshot.OpenFolder(fsutil.Real(xdg.Expand(name)))
		var entries []folders.Entry
		var leftOut []string
		if err == nil {
			entries, leftOut, err = folders.ListPublic(root, ".", &room, nil)
		}
		if err != nil {
			return folders.CannotBorrow(name, room, err)
		}
		private.Report(e.note, folders.Absolute(root.Root, leftOut), "copy")
		e.archive = append(e.archive, folders.Part{Prefix: runproto.ArchiveHome + strings.TrimPrefix(name, "~/"), Root: root, Entries: entries})
	}
	e.borrow.Sent = true
	if len(e.borrow.Folders()) == 0 {
		return nil
	}
	root, err := snapshot.OpenFolder(p.Project.Root)
	if err != nil {
		return err
	}
	defaultSize := min(maxSentByDefault, cmp.Or(int64(p.Settings.Disk)/4, maxSentByDefault))
	listed, err := folders.ListBorrowed(root, e.borrow, room, defaultSize)
	e.borrow, e.notices = listed.Borrow, append(e.notices, listed.Skipped...)
	private.Report(e.note, folders.Absolute(root.Root, listed.Private), "borrow")
	e.borrow.Sent, e.archive = true, append(e.archive, folders.Part{Prefix: runproto.ArchiveWorkspace, Root: root, Entries: listed.Entries})
	return err
}

// announce says what is borrowed and what is left out, and returns the borrowed folders.
func (e *environment) announce(caches []string, say func(format string, args ...any)) []string {
	for _, notice := range e.notices {
		say("%s", notice)
	}
	borrowed := slices.Concat(caches, e.borrow.Folders())
	if len(borrowed) == 0 {
		return nil
	}
	text := "borrowing " + store.DescribeBorrowed(borrowed, 6)
	if e.borrow.Sent {
		text += fmt.Sprintf(" (%s to send)", config.Size(folders.ArchiveSize(e.archive)))
	}
	say("%s; changes there do not come back", text)
	return borrowed
}
