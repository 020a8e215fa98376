package runner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
)

// patchTimeout ends a patch that never ends, or that was made to keep git busy.
const patchTimeout = 30 * time.Minute

// Import makes a run of a patch against the project as it is now. The patch is
// applied in a sandbox, and the outcome passes the quarantine like any other.
func (r *Runner) Import(ctx context.Context, untrustedPatch io.Reader) (_ *store.Run, err error) {
	r.run, err = store.Create(store.Record{
		Project: exact.String(r.Project.Root), Command: r.Argv, Profile: r.Profile.Name, Layer: store.ImportLayer,
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.run.Drop())
		}
	}()
	if err := r.pack(ctx, func() {}); err != nil {
		return nil, err
	}
	if err := r.run.StoreSent(ctx, r.bundle); err != nil {
		return nil, err
	}
	request := runproto.PatchRequest{Manifest: r.bundle.Manifest, Limits: r.Limits(), Store: "/run/store", Subfolder: exact.String(r.Project.Subfolder)}
	var input bytes.Buffer
	if err := frame.Write(&input, request); err != nil {
		return nil, err
	}
	var view sandbox.View
	view.Add(sandbox.ReadOnly, r.bundle.Store.Dir, request.Store)
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	untrustedWork, output := io.Pipe()
	defer untrustedWork.Close()
	go func() {
		job := sandbox.Job{Argv: exact.List{sandbox.Guest, runproto.PatchCommand}, Env: git.Sealed()}
		output.CloseWithError(view.RunTool(ctx, job, io.MultiReader(&input, untrustedPatch), output))
	}()
	if err := r.run.Receive(ctx, untrustedWork, r.bundle.Head, r.Limits(), false); err != nil {
		return nil, failure.Hint(fmt.Errorf("the patch was refused: %w", err),
			"import it in the folder that the tar was made in, with the files as they were then")
	}
	return r.run, r.run.Finish(store.Finished, 0)
}
