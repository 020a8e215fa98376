package live

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/copying"
	"qubicle/vm-side/host/runner"
)

// CopyIn copies a file or folder of this machine into the run, as cp would. It leaves the private
// files in a folder out, and returns their paths.
func (c Client) CopyIn(ctx context.Context, source, destination string) (leftOut []string, err error) {
	from, err := copying.FindSource(source)
	if err != nil {
		return nil, err
	}
	err = c.transfer(ctx, runproto.OperationCopyIn, destination, func(stream runner.Watched, limits runproto.Limits) error {
		leftOut, err = from.Send(stream, limits)
		if err != nil {
			return err
		}
		if err := stream.Conn.(*net.UnixConn).CloseWrite(); err != nil {
			return err
		}
		_, err := stream.ReadReply()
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
	return c.transfer(ctx, runproto.OperationCopyOut, source, func(stream runner.Watched, limits runproto.Limits) error {
		if _, err := stream.ReadReply(); err != nil {
			return err
		}
		return to.Receive(stream, limits)
	})
}

// transferTimeout ends a copy that the guest keeps going with a trickle.
const transferTimeout = 30 * time.Minute

func (c Client) transfer(ctx context.Context, kind, path string, use func(runner.Watched, runproto.Limits) error) error {
	conn, answer, err := c.call(request{Kind: requestOperation, Operation: runproto.Operation{Kind: kind, Path: exact.String(path)}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, transferTimeout, errors.New("the copy took too long"))
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	if err := use(runner.Watched{Conn: conn, Timeout: answer.Timeout}, answer.Limits); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
