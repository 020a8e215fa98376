package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/catchup"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// syncAttempts allows for an agent that edits a file while it is being merged.
const syncAttempts = 3

// Sync merges the user's newer commits and edits into the workspace. The host does the merge, and the
// guest only writes it. Checkpoints go on meanwhile.
func (r *Run) Sync(markers bool) (done catchup.Synced, err error) {
	if err := r.AwaitStart(); err != nil {
		return done, err
	} else if r.plan.Workspace != runproto.ReadWrite {
		return done, fmt.Errorf("a run with --workspace %s cannot be synced", r.plan.Workspace)
	}
	r.syncing.Lock()
	defer r.syncing.Unlock()
	defer debug.FreeOSMemory()
	var stale string
	for range syncAttempts {
		done, stale, err = r.trySync(r.Live(), markers)
		if err != nil || stale == "" {
			return done, err
		}
	}
	return catchup.Synced{}, failure.Hint(errors.New("nothing was changed, because "+stale), "try again; qubicle shell can clear what is in the way")
}

func (r *Run) trySync(ctx context.Context, markers bool) (done catchup.Synced, stale string, err error) {
	if err := r.Snapshot(); err != nil {
		return done, "", err
	}
	// This view of the run has what has been applied of it, and is ours alone.
	run, err := store.Find(r.results.id)
	if err != nil {
		return done, "", err
	}
	dir := filepath.Join(r.results.scratch, "sync")
	defer os.RemoveAll(dir)
	var sync runproto.Sync
	var objects *project.Bundle
	err = run.Holding(ctx, func() error {
		update, err := catchup.Request{Run: run, Files: r.plan.Files(), Markers: markers, Dir: dir, Lasting: new(run.SentStore(ctx))}.Prepare(ctx)
		if err == nil {
			sync, objects, err = describeSync(ctx, run, update, filepath.Join(dir, "bundle"))
		}
		if err != nil {
			return err
		} else if limit := r.plan.Settings.MaxSize; objects.Size() > int64(limit) {
			return failure.Hint(fmt.Errorf("your new commits and files are larger than %s", limit), "raise max_size in the profile, or start a new run")
		}
		done = catchup.Synced{Files: len(sync.Changes), Conflicts: update.Conflicts, Notices: update.Notices, NewHead: sync.Head != sync.OldHead}
		return r.results.change(func() (err error) {
			sync.Number, err = r.results.stored.AddSync(ctx, update.Snapshot)
			return err
		})
	})
	if err != nil {
		return done, "", err
	}
	err = r.Exchange(ctx, runproto.Operation{Kind: runproto.OperationSync, Sync: &sync}, max(r.results.timeout(), call.CollectTimeout), func(stream call.Watched) error {
		untrustedReply, err := stream.Send(objects.Send)
		stale = untrusted.Text(untrusted.Clip(untrustedReply.Stale, 4000))
		return err
	})
	if err == nil && stale == "" {
		// Every result names its sync, so one from before this is as right as one from after. The next is for list.
		r.SnapshotSoon()
	}
	return done, stale, err
}

// describeSync returns what the guest needs for an update, with the objects that it lacks.
func describeSync(ctx context.Context, run *store.Run, update catchup.Update, dir string) (runproto.Sync, *project.Bundle, error) {
	earlier := run.LastSent()
	sync := runproto.Sync{After: run.Result.Sync, Users: update.Snapshot.Describe(run.Sent), OldHead: run.AgentsHead(), Head: update.Head, Index: update.Index}
	if update.Merges {
		sync.Stopped = update.Stopped
	}
	changes, err := update.Objects.Changes(run.Result.Tree, update.Tree)
	sync.Changes = git.FileChanges(changes)
	tips := git.Excluding(append(earlier.Commits(), earlier.Tree)...)
	for _, c := range changes {
		for _, e := range []git.Entry{c.Old(), c.New()} {
			if e.Mode != git.Absent {
				tips = append(tips, e.ID)
			}
		}
	}
	users := sync.Users
	users.Stopped, users.Submodules = nil, slices.DeleteFunc(slices.Clone(users.Submodules), func(s runproto.Submodule) bool {
		return slices.ContainsFunc(earlier.Submodules, s.Equal)
	})
	// What the agent has committed is in its repository but not in the guest's store, so a merge is packed apart.
	if err == nil && (sync.Stopped != nil || sync.Head != sync.OldHead && sync.Head != users.Head) {
		merge := runproto.Manifest{Format: users.Format, Shallow: users.Shallow, Head: sync.Head, Stopped: sync.Stopped}
		_, err = project.Repack(ctx, dir, update.Objects, merge, git.Excluding(sync.OldHead, users.Head)...)
	}
	if err != nil {
		return sync, nil, err
	}
	objects, err := project.Repack(ctx, dir, update.Objects, users, tips...)
	return sync, objects, err
}
