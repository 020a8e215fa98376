package supervisor

import (
	"bytes"
	"context"
	"io"
	"os"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
)

// CollectCommand is the argument that makes this program call Collect.
const CollectCommand = "_collect"

// Collect runs in a sandbox of its own. It reads a workspace.Collection on
// stdin and writes the work to stdout.
func Collect() error {
	var c worktree.Collection
	if err := frame.Read(os.Stdin, runproto.MaxRequest, &c); err != nil {
		return err
	}
	return c.Collect(context.Background(), os.Stdout)
}

// collect sends the workspace's state on a stream of the given kind. The agent
// could have planted anything for git to trip over, so the reading is done in a
// sandbox, and we only pass the bytes on.
func (s *supervisor) collect(ctx context.Context, kind byte) error {
	c := worktree.Collection{
		Manifest: s.Manifest, Limits: s.Limits, Final: kind == runproto.StreamResult,
		Workspace: runproto.Workspace, Store: "/run/store", Scratch: "/run/collect",
	}
	view := sandbox.View{ReadsAll: true}
	view.Add(sandbox.ReadOnly, s.scratch.Path("workspace"), c.Workspace)
	// Git writes an object anew if it cannot touch the pack that already has it.
	view.Add(sandbox.Writable, s.scratch.Path("store"), c.Store)
	view.Add(sandbox.Writable, s.scratch.Path("collect"), c.Scratch)
	var input bytes.Buffer
	if err := frame.Write(&input, c); err != nil {
		return err
	}
	if c.Final {
		// The command may have filled the disk, and is done with these.
		s.scratch.Free("command/home", "command/tmp")
	}

	out := &lazyStream{ctx: ctx, link: s.link, kind: kind}
	job := sandbox.Job{Argv: exact.List{sandbox.Self, CollectCommand}, Env: git.Sealed()}
	err := view.RunTool(ctx, job, &input, out)
	if out.stream == nil {
		return err
	}
	if err != nil {
		_ = out.stream.Reset()
		return err
	}
	if err := out.stream.CloseWrite(); err != nil || c.Final {
		return err
	}
	_, err = io.Copy(io.Discard, out.stream) // until the caller has stored it
	return err
}

// lazyStream opens its stream at the first write, since there may be no news.
type lazyStream struct {
	ctx    context.Context
	link   *mux.Session
	kind   byte
	stream *mux.Stream
}

func (l *lazyStream) Write(p []byte) (int, error) {
	if l.stream == nil {
		stream, err := mux.Open(l.ctx, l.link, l.kind)
		if err != nil {
			return 0, err
		}
		l.stream = stream
		context.AfterFunc(l.ctx, func() { _ = stream.Reset() })
	}
	return l.stream.Write(p)
}
