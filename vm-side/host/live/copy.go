package live

import (
	"cmp"
	"context"
	"errors"
	"io"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/copying"
)

// CopyIn copies a file or folder of this machine into the run, as cp would. It leaves the private
// files in a folder out, and returns their paths.
func (c Client) CopyIn(ctx context.Context, source, destination string) (leftOut []string, err error) {
	from, err := copying.FindSource(source)
	if err != nil {
		return nil, err
	}
	err = c.transfer(ctx, runproto.OperationCopyIn, destination, func(stream call.Watched, limits runproto.Limits) error {
		_, err := stream.Send(func(w io.Writer) (err error) {
			leftOut, err = from.Send(w, limits)
			return err
		})
		return err
	})
	return leftOut, err
}

// CopyOut copies a file or folder of the run to destination, which must not exist.
func (c Client) CopyOut(ctx context.Context, source, destination string) error {
	to, err := copying.FindDestination(ctx, destination, string(c.Run.Project))
	if err != nil {
		return err
	}
	return c.transfer(ctx, runproto.OperationCopyOut, source, func(stream call.Watched, limits runproto.Limits) error {
		if _, err := stream.ReadReply(); err != nil {
			return err
		}
		return to.Receive(stream, limits)
	})
}

func (c Client) transfer(ctx context.Context, kind, path string, use func(call.Watched, runproto.Limits) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, call.TransferTimeout, errors.New("the copy took too long"))
	defer cancel()
	stream, limits, err := c.Operate(ctx, runproto.Operation{Kind: kind, Path: exact.String(path)})
	if err != nil {
		return err
	}
	if err := use(stream, limits); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
