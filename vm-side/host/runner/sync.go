package runner

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// syncAttempts allows for an agent that edits a file while it is being merged.
const syncAttempts = 3

// Sync merges the user's newer edits into the workspace, and returns how many files
// that changed. The host does the merge, and the guest only writes the files.
func (r *Run) Sync() (files int, err error) {
	if err := r.AwaitStart(); err != nil {
		return 0, err
	}
	defer debug.FreeOSMemory()
	var stale []string
	for range syncAttempts {
		err = r.results.change(func() (err error) {
			files, stale, err = r.results.sync(r.Live())
			return err
		})
		if err != nil || len(stale) == 0 {
			return files, err
		}
	}
	return 0, failure.Hint(fmt.Errorf("nothing was changed, because the agent keeps changing these paths, or has ignored files there:\n  %s",
		strings.Join(stale, "\n  ")), "try again, or move them away with qubicle shell")
}

func (s *results) sync(ctx context.Context) (files int, stale []string, err error) {
	dir := filepath.Join(s.stored.Scratch(), "sync")
	defer os.RemoveAll(dir)
	// This view of the run has what has been applied of it, and is ours alone.
	run, err := store.Find(s.stored.ID)
	if err != nil {
		return 0, nil, err
	}
	target, err := apply.Open(ctx, run)
	if err != nil {
		return 0, nil, err
	}
	defer target.Close()
	bundle, err := target.Project().Pack(ctx, filepath.Join(dir, "project"), s.plan.Files(), func() {})
	if err == nil {
		err = s.snapshot(true)
	}
	if err == nil {
		err = s.stored.AddBase(ctx, bundle)
	}
	if err == nil {
		err = run.Reload()
	}
	if err != nil {
		return 0, nil, err
	}
	merged, changes, err := target.MergeIntoRun(bundle.Tree)
	if err != nil {
		return 0, nil, err
	}
	sync := &runproto.Sync{Base: bundle.Tree}
	for _, c := range changes {
		sync.Changes = append(sync.Changes, runproto.FileChange{
			Path: exact.String(c.Path), OldMode: string(c.OldMode), OldID: c.OldID, NewMode: string(c.NewMode), NewID: c.NewID,
		})
	}
	// The guest has its last base, and gets what the new base and the merged files add to it.
	known := cmp.Or(run.Result.Base, s.sent.Tree)
	objects, err := project.Repack(ctx, filepath.Join(dir, "objects"), run.Store(ctx),
		runproto.Manifest{Format: run.Sent.Format, Tree: bundle.Tree}, merged, "^"+known)
	if err != nil {
		return 0, nil, err
	}
	err = s.call.Exchange(ctx, runproto.Operation{Kind: runproto.OperationSync, Sync: sync}, s.timeout(), func(stream call.Watched) error {
		untrustedReply, err := stream.Send(objects.Send)
		for _, untrustedPath := range untrustedReply.Stale[:min(len(untrustedReply.Stale), 20)] {
			stale = append(stale, untrusted.Name(untrusted.Clip(untrustedPath, 200)))
		}
		return err
	})
	if err == nil && len(stale) == 0 {
		// If this fails, the next checkpoint records the new base.
		_ = s.snapshot(true)
	}
	return len(changes), stale, err
}
