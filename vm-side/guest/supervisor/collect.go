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
	return runHelper(ctx, view, task{Collect: c}, nil, w)
}

// sendWork sends a checkpoint or the result, on a stream that it opens.
func (s *supervisor) sendWork(ctx context.Context, kind byte) error {
	var stream *mux.Stream
	out := &lazyWriter{open: func() (_ io.Writer, err error) {
		stream, err = mux.Open(ctx, s.link, kind)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = stream.Reset() })
		}
		return stream, err
	}}
	final := kind == runproto.StreamResult
	err := s.collect(ctx, out, func(c *worktree.Collection) { c.Final = final })
	if stream == nil {
		return err
	}
	if err != nil {
		_ = stream.Reset()
		return err
	}
	if err := stream.CloseWrite(); err != nil || final {
		return err
	}
	_, err = io.Copy(io.Discard, stream) // until the caller has stored it
	return err
}

// sendCheckpoints is for a caller that does not ask for them.
func (s *supervisor) sendCheckpoints(ctx context.Context) {
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.Checkpoint):
		}
		err := s.sendWork(ctx, runproto.StreamCheckpoint)
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		// One failure means little: the command may have been truncating a file.
		failures++
		if failures == 2 {
			s.notice("checkpoints are failing: " + err.Error())
		}
	}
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
