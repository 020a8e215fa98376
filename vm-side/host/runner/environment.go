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
	// caches are the borrowed folders of the home, which start with ~/.
	caches []string
	// archive is the content of all borrowed folders, if that is sent.
	archive    []folders.Part
	publicKeys []byte
	notices    []string
}

func (e *environment) note(text string) { e.notices = append(e.notices, text) }

// findEnvironment only reads the Runner, so that it can run while the project is packed.
func (r *Runner) findEnvironment(ctx context.Context, caches []string) (e environment, err error) {
	if r.Workspace == runproto.NoAccess {
		e.caches = caches
		if r.layer.OwnKernel && len(caches) > 0 {
			err = r.listBorrowed(&e)
		}
		return e, err
	}
	settings, err := r.Project.Settings(ctx)
	if err != nil {
		return e, err
	}
	e.caches, e.publicKeys = caches, plan.PublicKeys(ctx, r.Profile, settings)
	if !r.IncludeIgnored {
		e.borrow, e.notices, err = r.Project.FindBorrowed(ctx, filepath.Join(r.run.Scratch(), "borrow"), r.Profile)
	}
	if err == nil && r.layer.OwnKernel && len(e.borrow.Folders())+len(caches) > 0 {
		err = r.listBorrowed(&e)
	}
	return e, err
}

// listBorrowed prepares the archive for a guest that cannot read this machine's files.
func (r *Runner) listBorrowed(e *environment) error {
	room := r.Limits()
	for _, name := range e.caches {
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
	root, err := snapshot.OpenFolder(r.Project.Root)
	if err != nil {
		return err
	}
	defaultSize := min(maxSentByDefault, cmp.Or(int64(r.Profile.Disk)/4, maxSentByDefault))
	listed, err := folders.ListBorrowed(root, e.borrow, room, defaultSize)
	e.borrow, e.notices = listed.Borrow, append(e.notices, listed.Skipped...)
	private.Report(e.note, folders.Absolute(root.Root, listed.Private), "borrow")
	e.borrow.Sent, e.archive = true, append(e.archive, folders.Part{Prefix: runproto.ArchiveWorkspace, Root: root, Entries: listed.Entries})
	return err
}

// useEnvironment completes the plan and the record, and says what is borrowed.
func (r *Runner) useEnvironment(e environment) {
	for _, notice := range e.notices {
		r.Console.Say("%s", notice)
	}
	if len(e.publicKeys) > 0 { // gpg reads a keyring of this name if it has no other
		r.plan.Command.Files = append([]runproto.File{{Path: ".gnupg/pubring.gpg", Content: e.publicKeys}}, r.plan.Command.Files...)
	}
	r.run.Borrowed = slices.Concat(e.caches, e.borrow.Folders())
	if len(r.run.Borrowed) == 0 {
		return
	}
	text := "borrowing " + store.DescribeBorrowed(r.run.Borrowed, 6)
	if e.borrow.Sent {
		text += fmt.Sprintf(" (%s to send)", config.Size(folders.ArchiveSize(e.archive)))
	}
	r.Console.Say("%s; changes there do not come back", text)
}
