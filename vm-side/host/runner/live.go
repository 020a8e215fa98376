package runner

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// The methods in this file work with the run while its command is running. They can
// be called from any goroutine once Prepare has returned.

const (
	// maxRedraw has room for a large screen and its scrollback, in many colours.
	maxRedraw = 8 << 20
	// syncAttempts allows for an agent that edits a file while it is being merged.
	syncAttempts = 3
)

// Update changes the run's record and saves it.
func (r *Runner) Update(change func(*store.Run)) error {
	return r.call.withStore(func() error {
		change(r.run)
		return r.run.Save()
	})
}

// CheckLive waits until the guest has started, and returns an error if it serves no operations.
func (r *Runner) CheckLive() error { return r.call.checkLive(r.call.live) }

// Open starts an operation whose stream the caller uses and closes.
func (r *Runner) Open(op runproto.Operation) (*mux.Stream, error) {
	return r.call.open(r.call.live, op)
}

// Dial connects to a port on the guest's loopback.
func (r *Runner) Dial(port uint16) (*mux.Stream, error) {
	stream, err := r.Open(runproto.Operation{Kind: runproto.OperationDial, Port: port})
	if err != nil {
		return nil, err
	}
	if _, err := (Watched{stream, r.call.ConnectTimeout}).ReadReply(); err != nil {
		_ = stream.Reset()
		return nil, err
	}
	return stream, nil
}

// Redraw returns the output that draws the command's screen on a new terminal, and
// how much of the command's stdout the guest says that this stands for.
func (r *Runner) Redraw(terminal runproto.Terminal) (untrustedOutput []byte, untrustedOffset int64, err error) {
	// The command's output waits meanwhile, so a trickle must not count as an answer.
	ctx, cancel := context.WithTimeoutCause(r.call.live, r.call.ConnectTimeout, stalled(r.call.ConnectTimeout))
	defer cancel()
	op := runproto.Operation{Kind: runproto.OperationRedraw, Terminal: &terminal}
	err = r.call.exchange(ctx, op, r.call.ConnectTimeout, func(stream Watched) error {
		untrustedReply, err := stream.ReadReply()
		if err != nil {
			return err
		}
		untrustedOffset = untrustedReply.Offset
		untrustedOutput, err = io.ReadAll(io.LimitReader(stream, maxRedraw+1))
		if len(untrustedOutput) > maxRedraw {
			return violation("its screen is larger than %s", config.Size(maxRedraw))
		}
		return err
	})
	return untrustedOutput, untrustedOffset, err
}

// Snapshot stores the workspace as it is now.
func (r *Runner) Snapshot() error {
	if err := r.CheckLive(); err != nil {
		return err
	}
	return r.call.withStore(func() error { return r.call.snapshot(true, r.call.ConnectTimeout) })
}

// Sync merges the user's newer edits into the workspace, and returns how many files
// that changed. The host does the merge, and the guest only writes the files.
func (r *Runner) Sync() (files int, err error) {
	if err := r.CheckLive(); err != nil {
		return 0, err
	}
	defer debug.FreeOSMemory()
	var stale []string
	for range syncAttempts {
		err = r.call.withStore(func() (err error) {
			files, stale, err = r.syncOnce(r.call.live)
			return err
		})
		if err != nil || len(stale) == 0 {
			return files, err
		}
	}
	return 0, failure.Hint(fmt.Errorf("nothing was changed, because the agent keeps changing these paths, or has ignored files there:\n  %s",
		strings.Join(stale, "\n  ")), "try again, or move them away with qubicle shell")
}

func (r *Runner) syncOnce(ctx context.Context) (files int, stale []string, err error) {
	dir := filepath.Join(r.run.Scratch(), "sync")
	defer os.RemoveAll(dir)
	// This view of the run has what has been applied of it, and is ours alone.
	run, err := store.Find(r.run.ID)
	if err != nil {
		return 0, nil, err
	}
	target, err := apply.Open(ctx, run)
	if err != nil {
		return 0, nil, err
	}
	defer target.Close()
	bundle, err := target.Project().Pack(ctx, filepath.Join(dir, "project"), r.selection(), func() {})
	if err == nil {
		err = r.call.snapshot(true, r.call.ConnectTimeout)
	}
	if err == nil {
		err = r.run.AddBase(ctx, bundle)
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
	known := cmp.Or(run.Result.Base, r.bundle.Tree)
	objects, err := project.Repack(ctx, filepath.Join(dir, "objects"), run.Store(ctx),
		runproto.Manifest{Format: run.Sent.Format, Tree: bundle.Tree}, merged, "^"+known)
	if err != nil {
		return 0, nil, err
	}
	err = r.call.exchange(ctx, runproto.Operation{Kind: runproto.OperationSync, Sync: sync}, r.call.ConnectTimeout, func(stream Watched) error {
		if err := objects.Send(stream); err != nil {
			return err
		}
		if err := stream.Conn.(*mux.Stream).CloseWrite(); err != nil {
			return err
		}
		untrustedReply, err := stream.ReadReply()
		for _, untrustedPath := range untrustedReply.Stale[:min(len(untrustedReply.Stale), 20)] {
			stale = append(stale, untrusted.Name(untrusted.Clip(untrustedPath, 200)))
		}
		return err
	})
	if err == nil && len(stale) == 0 {
		// If this fails, the next checkpoint records the new base.
		_ = r.call.snapshot(true, r.call.ConnectTimeout)
	}
	return len(changes), stale, err
}
