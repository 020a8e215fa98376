package outing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/vm-side/git"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/workspace"
)

// PatchCommand is the argument that makes this program call Patch.
const PatchCommand = "_patch"

const (
	// importLayer is recorded as the layer of a run that was made from a patch.
	importLayer   = "import"
	maxPatchOrder = 32 << 20
	// patchLimit ends a patch that never ends, or that was made to keep git busy.
	patchLimit = 30 * time.Minute
)

type patchOrder struct {
	workspace.Collection
	Subfolder exact.String
}

// Patch runs in a sandbox. It reads a patchOrder and then a patch on stdin, and
// writes the work to stdout, as a guest would.
func Patch() error {
	var order patchOrder
	if err := frame.Read(os.Stdin, maxPatchOrder, &order); err != nil {
		return err
	}
	return order.Patch(context.Background(), os.Stdin, string(order.Subfolder), os.Stdout)
}

// Import makes a run of a patch against the project as it is now. The patch is
// applied in a sandbox, and the outcome passes the quarantine like any other.
func (o *Outing) Import(ctx context.Context, untrustedPatch io.Reader) (_ *runs.Run, err error) {
	o.run, err = runs.Create(runs.Record{
		Project: exact.String(o.Project.Root), Command: o.Argv, Profile: o.Profile.Name, Layer: importLayer,
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, o.run.Drop())
		}
	}()
	if err := o.pack(ctx, func() {}); err != nil {
		return nil, err
	}
	if err := o.run.Keep(ctx, o.parcel); err != nil {
		return nil, err
	}
	order := patchOrder{
		workspace.Collection{Manifest: o.parcel.Manifest, Limits: o.Limits(), Store: "/run/store", Scratch: "/tmp"},
		exact.String(o.Project.Subfolder),
	}
	var input bytes.Buffer
	if err := frame.Write(&input, order); err != nil {
		return nil, err
	}
	var view sandbox.View
	view.Add(sandbox.ReadOnly, o.parcel.Store.Dir, order.Store)
	ctx, cancel := context.WithTimeout(ctx, patchLimit)
	defer cancel()
	untrustedWork, output := io.Pipe()
	defer untrustedWork.Close()
	go func() {
		job := sandbox.Job{Argv: exact.List{sandbox.Self, PatchCommand}, Env: git.Sealed()}
		output.CloseWithError(view.RunTool(ctx, job, io.MultiReader(&input, untrustedPatch), output))
	}()
	if err := o.run.Receive(ctx, untrustedWork, o.parcel.Head, o.Limits(), false); err != nil {
		return nil, failure.Hint(fmt.Errorf("the patch was refused: %w", err),
			"import it in the folder that the tar was made in, with the files as they were then")
	}
	return o.run, o.run.Finish(runs.Finished, 0)
}
