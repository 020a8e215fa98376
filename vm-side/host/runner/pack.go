package runner

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/catchup"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// pack returns what the run starts from. It calls fits once that is known to fit the limits.
func pack(ctx context.Context, c plan.Choice, stored *store.Live, console call.Console, fits func()) (bundle *project.Bundle, err error) {
	defer terminal.StartMeter(console.Progress, "reading the project", 0).Stop()
	switch {
	case c.Workspace == runproto.NoAccess:
		fits()
		return project.Empty(ctx, stored.Scratch())
	case c.Earlier != nil:
		bundle, err = stored.Continue(ctx, c.Earlier, c.Resume, func() (store.Workspace, error) { return continueFrom(ctx, c, stored.Scratch(), console) })
		if err == nil {
			fits()
		}
		if err == nil && c.Earlier.Result.Stopped && bundle.Stopped == nil {
			console.Say("the merge or rebase that had stopped cannot continue, because git's notes on it did not come back")
		}
		return bundle, c.Earlier.Explain(ctx, err)
	case c.Member.Snapshot != nil:
		fits()
		bundle, err = link(ctx, *c.Member.Snapshot, stored.Scratch())
	default:
		bundle, err = packProject(ctx, c, stored.Scratch(), console, fits)
	}
	if err == nil {
		stored.Sent, stored.Follows = bundle.Manifest, cmp.Or(exact.String(c.Follows), bundle.Branch)
	}
	return bundle, err
}

// continueFrom returns the workspace of the run that is continued, with the user's newer state if that was asked for.
func continueFrom(ctx context.Context, c plan.Choice, scratch string, console call.Console) (store.Workspace, error) {
	if !c.Sync {
		return c.Earlier.AsLeft(ctx)
	}
	update, err := catchup.Request{Run: c.Earlier, Files: c.Files(), Markers: c.Markers, Dir: filepath.Join(scratch, "sync")}.Prepare(ctx)
	for _, notice := range update.Notices {
		console.Say("%s", notice)
	}
	if len(update.Conflicts) > 0 {
		console.Say("the agent has conflicts to resolve in:%s", pathlist.Of(update.Conflicts))
	}
	return update.Workspace, err
}

func packProject(ctx context.Context, c plan.Choice, dir string, console call.Console, fits func()) (*project.Bundle, error) {
	bundle, err := c.Project.Pack(ctx, dir, c.Files(), fits)
	if err != nil {
		return nil, err
	}
	for _, name := range bundle.LeftOut {
		console.Say("not sent, since git cannot read or hold it: %s", untrusted.Name(name))
	}
	for _, warning := range bundle.Warnings {
		console.Say("%s", warning)
	}
	return bundle, nil
}

// PackSnapshot packs the project into dir, for the runs of a group.
func PackSnapshot(ctx context.Context, c plan.Choice, dir string, console call.Console) (*plan.Snapshot, error) {
	defer terminal.StartMeter(console.Progress, "reading the project", 0).Stop()
	bundle, err := packProject(ctx, c, dir, console, func() {})
	if err != nil {
		return nil, err
	}
	return &plan.Snapshot{Manifest: bundle.Manifest, Store: exact.String(bundle.Store.Dir)}, nil
}

// link returns a bundle in dir that shares the snapshot's packs.
func link(ctx context.Context, s plan.Snapshot, dir string) (*project.Bundle, error) {
	shared := git.OpenStore(ctx, string(s.Store), git.Format(s.Manifest.Format))
	own, err := git.CreateStore(ctx, filepath.Join(dir, "git"), shared.Format)
	if err != nil {
		return nil, err
	}
	packs, err := shared.Packs()
	if err == nil {
		err = git.LinkPacks(shared.PackDir(), own.PackDir(), packs)
	}
	if times := "/" + runproto.TimesName; err == nil && fsutil.Exists(shared.PackDir()+times) {
		err = os.Link(shared.PackDir()+times, own.PackDir()+times)
	}
	if err == nil {
		err = git.WriteShallow(own.Dir, s.Manifest.Shallow)
	}
	return &project.Bundle{Manifest: s.Manifest, Store: own, Linked: true}, err
}
