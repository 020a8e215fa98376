package worktree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// staleError means that the agent has been quicker, so that another try may succeed.
type staleError struct{ error }

// Sync adds the packs to the store, and merges the changes into the workspace and the user's commits
// into the agent's repository: all of it or none. Later snapshots are measured against the user's tree.
// If the agent's newer work is in the way, it says so in stale.
func (c Collection) Sync(ctx context.Context, s runproto.Sync, packs io.Reader) (stale string, err error) {
	store := git.OpenStore(ctx, c.Store, git.Format(c.Manifest.Format))
	received, err := receive(packs, store)
	if err == nil {
		err = c.sync(ctx, s, store, received)
	}
	if errors.As(err, new(staleError)) || errors.Is(err, change.ErrChanged) {
		stale, _, _ = strings.Cut(err.Error(), "\nhint:")
		return untrusted.Clip(stale, 4000), nil
	}
	return "", err
}

func (c Collection) sync(ctx context.Context, s runproto.Sync, store git.Store, packs []string) error {
	folder, err := snapshot.OpenFolder(c.Workspace)
	if err != nil {
		return err
	}
	defer folder.Close()
	index := filepath.Join(c.Store, "index")
	if err := git.CopyIndex(index, index+".new"); err != nil {
		return err
	}
	newer, err := store.Changes(c.Manifest.Tree, s.Users.Tree)
	if err == nil {
		err = errors.Join(store.InWorkTree(c.Workspace).WithIndex(index+".new").UpdateIndex(git.IndexInfo(newer)), c.keepTracking(newer, s.Changes))
	}
	if err != nil {
		return err
	}
	commits, err := c.prepareCommits(ctx, s, store, packs)
	defer commits.close()
	if err != nil {
		return err
	}
	// A guest that dies takes its workspace with it, so the journal need not be saved.
	editor := change.Editor{Folder: folder, Store: store, Journal: new(change.Journal), Save: func() error { return nil }}
	left := c.leftInSubmodules(ctx, s.Users.Submodules)
	putBack := checkout(s.Users).setGoneAside(c.Workspace, c.Manifest.Submodules)
	if len(s.Changes) > 0 {
		err = write(editor, s.Changes)
	}
	if err == nil {
		err = commits.finish(ctx, folder)
	}
	if err != nil {
		defer putBack()
		return takeBack(editor, err)
	}
	if len(left) > 0 {
		path := filepath.Join(c.Store, removedName)
		earlier, _ := os.ReadFile(path)                                                      // the first such sync finds none
		_ = os.WriteFile(path, append(earlier, strings.Join(left, "\x00")+"\x00"...), 0o600) // the sync has been made by now
	}
	if len(newer) > 20 { // until a refresh, every snapshot reads these files
		_ = os.Remove(c.refreshedMark())
	}
	return os.Rename(index+".new", index)
}

// trackedName is the file in the store that lists the agent's files which have left the store's index. A
// resumed run starts with those in it, and they must still come back if git ignores them.
const trackedName = "tracked"

func (c Collection) keepTracking(newer []git.Change, synced []runproto.FileChange) error {
	removed := map[string]bool{}
	for _, f := range synced {
		removed[string(f.Path)] = git.Mode(f.NewMode) == git.Absent
	}
	path := filepath.Join(c.Store, trackedName)
	list, _ := os.ReadFile(path) // the first sync finds none
	for _, change := range newer {
		if change.NewMode == git.Absent && !removed[change.Path] {
			list = append(list, change.Path+"\x00"...)
		}
	}
	return os.WriteFile(path, list, 0o600)
}

func write(editor change.Editor, files []runproto.FileChange) error {
	m, err := editor.Merge(git.FromFileChanges(files), nil)
	if err != nil {
		return err
	} else if len(m.Conflicts) > 0 {
		return staleError{fmt.Errorf("the agent keeps changing these paths, has ignored files there, or has a sparse checkout without them:%s", pathlist.Of(m.Conflicts))}
	}
	return editor.Write(m, nil)
}

// takeBack returns cause only if the workspace is as it was.
func takeBack(editor change.Editor, cause error) error {
	remains, err := editor.RollBack()
	if paths := slices.Concat(remains.Conflicts, remains.Kept); len(paths) > 0 {
		err = errors.Join(err, fmt.Errorf("the agent has already edited these files, so they keep a part of it:%s", pathlist.Of(paths)))
	}
	if err != nil {
		return fmt.Errorf("the sync failed (%v), and was not wholly taken back: %v", cause, err) //nolint:errorlint // it must not be tried again
	}
	return cause
}
