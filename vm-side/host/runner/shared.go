package runner

import (
	"context"
	"path/filepath"

	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// indexVariable tells the command which run of its group it is.
const indexVariable = "QUBICLE_INDEX"

// Member makes a run one of a group.
type Member struct {
	Group store.Group
	Index int
	// Snapshot is nil if the group continues a run, or has no project.
	Snapshot *Snapshot
}

// Snapshot is a project that has been packed once for several runs.
type Snapshot struct {
	Manifest runproto.Manifest
	// Store is a folder on the file system of the runs.
	Store exact.String
}

// PackSnapshot packs the project into dir, as Prepare would. It needs Configure.
func (r *Runner) PackSnapshot(ctx context.Context, dir string) (*Snapshot, error) {
	bundle, err := r.Project.Pack(ctx, dir, r.selection(), func() {})
	if err != nil {
		return nil, err
	}
	r.sayLeftOut(bundle)
	return &Snapshot{bundle.Manifest, exact.String(bundle.Store.Dir)}, nil
}

// link returns a bundle in dir that shares the snapshot's packs.
func (s *Snapshot) link(ctx context.Context, dir string) (*project.Bundle, error) {
	shared := git.OpenStore(ctx, string(s.Store), git.Format(s.Manifest.Format))
	own, err := git.CreateStore(ctx, filepath.Join(dir, "git"), shared.Format)
	if err != nil {
		return nil, err
	}
	packs, err := shared.Packs()
	if err == nil {
		err = git.LinkPacks(shared.PackDir(), own.PackDir(), packs)
	}
	if err == nil {
		err = git.WriteShallow(own.Dir, s.Manifest.Shallow)
	}
	return &project.Bundle{Manifest: s.Manifest, Store: own, Linked: true}, err
}

func (r *Runner) sayLeftOut(bundle *project.Bundle) {
	for _, name := range bundle.LeftOut {
		r.Console.Say("not sent, since git cannot read or hold it: %s", untrusted.Name(name))
	}
	for _, warning := range bundle.Warnings {
		r.Console.Say("%s", warning)
	}
}
