package supervisor

import (
	"context"
	"io"

	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
)

// collect writes the state of the workspace to w, or nothing if it has not changed.
func (s *supervisor) collect(ctx context.Context, w io.Writer, configure func(*worktree.Collection)) error {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	c, view := s.collection(sandbox.ReadOnly)
	configure(c)
	return runHelper(ctx, view, task{Collect: c}, nil, w)
}

// sendResult sends the final state of the workspace, on a stream that it opens.
func (s *supervisor) sendResult(ctx context.Context) error {
	stream, err := mux.Open(ctx, s.link, runproto.StreamResult)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = stream.Reset() })
	if err := s.collect(ctx, stream, func(c *worktree.Collection) { c.Final = true }); err != nil {
		_ = stream.Reset()
		return err
	}
	return stream.CloseWrite()
}

// lazyWriter calls open at the first write, because a helper may have nothing to say.
type lazyWriter struct {
	open func() (io.Writer, error)
	w    io.Writer
}

func (l *lazyWriter) Write(p []byte) (int, error) {
	if l.w == nil {
		w, err := l.open()
		if err != nil {
			return 0, err
		}
		l.w = w
	}
	return l.w.Write(p)
}
