package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// Collection has the settings for one snapshot of a guest's workspace.
type Collection struct {
	Manifest runproto.Manifest
	// Synced is the number of the last sync, if any. Manifest, Store and its index then have the user's side as of that.
	Synced int
	Limits runproto.Limits
	// Borrowed has the folders whose untracked files are never returned.
	Borrowed exact.List
	// Workspace and Store are what a Preparation made.
	Workspace, Store, Scratch string
	// Overlay is nil for a workspace that is a copy.
	Overlay *Overlay
	// Final and Force make Collect send the work even if nothing has changed since the last snapshot.
	Final, Force bool
	// Quick lets Collect skip the files whose time stamps are still those of the checkout.
	Quick bool
	// Staged sends the index in place of the files, with every branch that has moved and no tag.
	Staged bool
}

// Collect writes the Work of a workspace to w, or nothing if the workspace has not
// changed. The agent controls everything that Collect reads, so Collect must run in a
// sandbox.
func (c Collection) Collect(ctx context.Context, w io.Writer) error {
	out := &startWatcher{w: w}
	err := c.collect(ctx, out, nil)
	if err == nil || !c.Final || out.started || ctx.Err() != nil {
		return err
	}
	// The disk may be full, or file sizes may be limited. Try again in the sandbox's /tmp,
	// which is in memory.
	c.Scratch, c.Overlay = os.TempDir(), nil
	if c.collect(ctx, out, err) != nil {
		return err
	}
	return nil
}

// startWatcher notes whether anything has been written, after which there is no second try.
type startWatcher struct {
	w       io.Writer
	started bool
}

func (s *startWatcher) Write(p []byte) (int, error) {
	s.started = true
	return s.w.Write(p)
}

// collect stores every file, or as many as it can if an earlier try has failed.
func (c Collection) collect(ctx context.Context, w io.Writer, earlier error) error {
	dir := filepath.Join(c.Scratch, "git")
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := c.createStore(git.Glance(ctx), dir) // the same trees are compared twice
	if err != nil {
		return err
	}
	folder, err := snapshot.OpenFolder(c.Workspace)
	if err != nil {
		return err
	}
	defer folder.Close()
	for seen := (steadiness{triesLeft: 3}); ; time.Sleep(clockTick) {
		if err := c.take(ctx, w, store, folder, earlier, &seen); !errors.Is(err, errTorn) {
			return err
		}
	}
}

// take is one try of collect.
func (c Collection) take(ctx context.Context, w io.Writer, store git.Store, folder *snapshot.Folder, earlier error, seen *steadiness) error {
	began := time.Now()
	agent := git.UserAt(ctx, filepath.Join(c.Workspace, ".git"), c.Workspace)
	var work runproto.Work
	var refsRead sync.WaitGroup
	refsRead.Go(func() { work = c.readRefs(ctx, agent) })
	found, err := c.list(ctx, folder, store, agent)
	refsRead.Wait()
	if err != nil {
		return err
	}
	defer found.Close()
	work.Sync, work.Problem = c.Synced, found.problem
	refs, isNeeded := fmt.Sprint(work.Sync, work.Head, work.Stopped, work.Notes, work.Merging, work.Branch, work.Refs), c.Final || c.Force
	last, now := c.lastMark(), mark{Stamps: digest(refs, found.Stamps.Sum(nil), found.quick, found.touched)}
	if !isNeeded && last.Stamps == now.Stamps {
		return nil
	} else if !c.Final && found.HasWriterIn(c.written()) {
		now.Stamps = ""
	}
	switch {
	case found.quick:
		work.Tree, err = found.SnapshotOnto(store, c.Manifest.Tree, found.touched)
	case earlier == nil:
		work.Tree, err = c.snapshot(store, found.Listing, found.omit)
	default:
		err = c.salvage(store, found.Listing, found.omit, earlier, &work)
	}
	if err == nil {
		err = c.keepSparse(ctx, store, agent, folder, &work)
	}
	if err == nil && !c.Final {
		err = c.settle(seen, store, folder, &work, began, c.listsAgain(ctx, found, store, agent))
	}
	if err != nil {
		return err
	} else if work.Problem != found.problem { // the next checkpoint must look again
		now.Stamps = ""
	}
	work.LeftOut = append(work.LeftOut, slices.DeleteFunc(found.LeftOut, c.isPersonal)...)
	now.Content = digest(refs, work.Tree, work.LeftOut, work.Problem)
	if isNeeded || last.Content != now.Content {
		err = c.send(store, work, w)
	}
	if err == nil {
		c.saveMark(now)
	}
	return err
}

// createStore creates a store for one snapshot only, so that a growing file is not kept
// once for every checkpoint.
func (c Collection) createStore(ctx context.Context, dir string) (git.Store, error) {
	store, err := git.CreateStore(ctx, dir, git.Format(c.Manifest.Format))
	if err != nil {
		return store, err
	}
	store.Repo = store.Borrowing(filepath.Join(c.Store, "objects"))
	return store, errors.Join(git.WriteShallow(dir, c.Manifest.Shallow),
		os.WriteFile(filepath.Join(dir, "info/exclude"), []byte(c.Manifest.Ignore), 0o600))
}

// snapshot stores the files. Those in omit stay as they were sent.
func (c Collection) snapshot(store git.Store, found *snapshot.Listing, omit map[string]bool) (string, error) {
	tree, err := found.Snapshot(store, omit)
	if err != nil || len(omit) == 0 {
		return tree, err
	}
	var kept []git.Entry
	err = store.Walk(c.Manifest.Tree, func(e git.Entry, _ int64) error {
		if omit[e.Path] && e.Mode != git.Folder {
			kept = append(kept, e)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return store.TreeOf(tree, kept)
}

func (c Collection) send(store git.Store, work runproto.Work, w io.Writer) error {
	pack := []string{"pack-objects", "--quiet", "--stdout", "--window=0", "--no-reuse-delta"}
	var commits *os.File
	if work.HasCommits() {
		// The commits are packed before anything is sent, because the agent's repository may be
		// broken.
		var err error
		commits, err = os.Create(filepath.Join(store.Dir, "commits"))
		if err != nil {
			return err
		}
		defer commits.Close()
		tips := []string{"^" + work.Tree, cmp.Or(work.Head, work.Tree)}
		for _, ref := range work.Refs {
			tips = append(tips, ref.ID)
		}
		tips = slices.Concat(tips, runproto.Manifest{Stopped: work.Notes}.Objects(), git.Excluding(c.Manifest.Commits()...))
		both := store.Borrowing(filepath.Join(c.Workspace, ".git/objects"))
		if both.Run(git.Terminated(tips, '\n'), commits, append(pack, "--revs")...) != nil {
			commits = nil // the caller reports the pack as missing
		}
	}
	if err := frame.Write(w, work); err != nil {
		return err
	}
	files, err := store.NewObjects(c.Manifest.Tree, work.Tree)
	if err != nil {
		return err
	}
	if err := store.Run(git.Terminated(files, '\n'), w, pack...); err != nil || commits == nil {
		return err
	}
	_, err = io.Copy(w, io.NewSectionReader(commits, 0, 1<<62))
	return err
}
