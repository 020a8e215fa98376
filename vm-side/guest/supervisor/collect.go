package supervisor

import (
	"context"
	"io"
	"time"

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
	return s.runInWorkspace(ctx, view, task{Collect: c}, nil, w)
}

// sendResult sends the final state of the workspace until the caller has stored it, or has gone.
func (s *supervisor) sendResult(ctx context.Context) error {
	for {
		if stored, err := s.offerResult(ctx); stored || err != nil {
			return err
		}
		select {
		case <-s.resend:
		case <-ctx.Done():
			return nil
		}
	}
}

// offerResult opens a stream for the result, and reports whether the caller has closed that in order.
func (s *supervisor) offerResult(ctx context.Context) (stored bool, err error) {
	stream, err := mux.Open(ctx, s.link, runproto.StreamResult)
	if err != nil {
		return false, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	err = s.collect(ctx, stream, func(c *worktree.Collection) { c.Final = true })
	if err == nil {
		_ = stream.CloseWrite()
	} else { // which the caller's reset may have caused
		_ = stream.SetReadDeadline(time.Now())
	}
	_, answer := stream.Read(make([]byte, 1))
	if err != nil && !mux.Aborted(answer) {
		_ = stream.Reset()
		return false, err
	}
	return answer == io.EOF, nil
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
