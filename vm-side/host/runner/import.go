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
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
)

// patchTimeout ends a patch that never ends, or that was made to keep git busy.
const patchTimeout = 30 * time.Minute

// Import makes a run of a patch against the project as it is now. The patch is
// applied in a sandbox, and the outcome passes the quarantine like any other.
func Import(ctx context.Context, c plan.Choice, untrustedPatch io.Reader, console call.Console) (_ *store.Run, err error) {
	run, err := store.Create(store.Record{Project: exact.String(c.Project.Root), Repository: exact.String(c.Project.Repository()), Command: c.Argv, Profile: c.Settings.Name, Layer: store.ImportLayer})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, run.Drop())
		}
	}()
	bundle, err := pack(ctx, c, run, console, func() {})
	if err != nil {
		return nil, err
	}
	if err := run.StoreSent(ctx, bundle); err != nil {
		return nil, err
	}
	request := runproto.PatchRequest{Manifest: bundle.Manifest, Limits: c.Limits(), Store: "/run/store", Subfolder: exact.String(c.Project.Subfolder)}
	var input bytes.Buffer
	if err := frame.Write(&input, request); err != nil {
		return nil, err
	}
	var view sandbox.View
	view.Add(sandbox.ReadOnly, bundle.Store.Dir, request.Store)
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	untrustedWork, output := io.Pipe()
	defer untrustedWork.Close()
	go func() {
		job := sandbox.Job{Argv: exact.List{sandbox.Guest, runproto.PatchCommand}, Env: git.Sealed()}
		output.CloseWithError(view.RunTool(ctx, job, io.MultiReader(&input, untrustedPatch), output))
	}()
	if err := run.Receive(ctx, untrustedWork, bundle.Head, c.Limits(), false, quarantine.Ahead{}); err != nil {
		return nil, failure.Hint(fmt.Errorf("the patch was refused: %w", err),
			"import it in the folder that the tar was made in, with the files as they were then")
	}
	return run.Run, run.Finish(store.Finished, 0)
}
