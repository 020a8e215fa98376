package worktree

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// Sync adds the packs to the store, writes the changes into the workspace, and makes
// s.Base the tree that later snapshots are measured against. If any file is not as the
// host saw it, Sync changes none and returns those paths.
func (c Collection) Sync(ctx context.Context, s runproto.Sync, packs io.Reader) (stale []string, err error) {
	store := git.OpenStore(ctx, c.Store, git.Format(c.Manifest.Format))
	if err := receive(packs, store.PackDir()); err != nil {
		return nil, err
	}
	var changes []git.Change
	var written []git.Entry
	for _, f := range s.Changes {
		change := git.Change{Path: string(f.Path), OldMode: git.Mode(f.OldMode), OldID: f.OldID, NewMode: git.Mode(f.NewMode), NewID: f.NewID}
		changes = append(changes, change)
		if change.NewMode != git.Absent {
			written = append(written, change.New())
		}
	}
	// The tree is built first, so that the files are checked as late as possible.
	tree, err := store.TreeOf("", written)
	if err != nil {
		return nil, err
	}
	writer := store.InWorkTree(c.Workspace).WithIndex(filepath.Join(c.Scratch, "sync-index"))
	if err := writer.Run(nil, nil, "read-tree", tree); err != nil {
		return nil, err
	}
	stale, err = c.stalePaths(changes)
	if err != nil || len(stale) > 0 {
		return stale[:min(len(stale), snapshot.MaxLeftOut)], err
	}
	if err := c.deleteFiles(changes); err != nil {
		return nil, err
	}
	if err := writer.Run(nil, nil, "checkout-index", "--all", "--force"); err != nil {
		return nil, err
	}
	_ = os.Remove(c.refreshedMark())
	return nil, store.InWorkTree(c.Workspace).Run(nil, nil, "read-tree", "--reset", "-i", s.Base)
}

// stalePaths returns the paths at which a change would destroy something that the host has not seen.
func (c Collection) stalePaths(changes []git.Change) (stale []string, err error) {
	folder, err := snapshot.OpenFolder(c.Workspace)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	var pending []git.Change
	buffer := make([]byte, 128<<10)
	for _, change := range changes {
		switch now, err := folder.Entry(git.Format(c.Manifest.Format), change.Path, buffer); {
		case err != nil:
			return nil, err
		case now == change.New(): // an ignored file, which the user now sends
		case change.OldMode == git.Absent || now == change.Old():
			pending = append(pending, change)
		default:
			stale = append(stale, change.Path)
		}
	}
	blocked, err := folder.Obstacles(pending)
	return append(stale, blocked...), err
}

// deleteFiles also deletes the folders that this leaves empty.
func (c Collection) deleteFiles(changes []git.Change) error {
	root, err := os.OpenRoot(c.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, change := range changes {
		if change.NewMode != git.Absent {
			continue
		}
		if err := root.Remove(change.Path); err != nil {
			return err
		}
		for dir := path.Dir(change.Path); dir != "." && root.Remove(dir) == nil; {
			dir = path.Dir(dir)
		}
	}
	return nil
}
