package supervisor

import (
	"context"
	"io"
	"slices"
	"sync"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/session"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// setupDir holds the workspace and the home of a cached setup.
const setupDir = "setup"

// serveSetup serves the runproto.OperationSetup that comes before the project. The caller
// ends the run if the setup fails.
func (s *supervisor) serveSetup(ctx context.Context, services launch.Services) error {
	stream, err := s.accept(runproto.StreamOperation)
	if err != nil {
		return err
	}
	var op runproto.Operation
	if err := frame.Read(stream, runproto.MaxRequest, &op); err != nil {
		return err
	}
	defer services.Close()
	defer s.scratch.Free(setupDir)
	r := &replier{Stream: stream}
	r.finish(s.runSetup(ctx, op, services, r))
	return nil
}

func (s *supervisor) runSetup(ctx context.Context, op runproto.Operation, services launch.Services, r *replier) error {
	dir := s.scratch.Path(setupDir)
	inputs := worktree.Preparation{Manifest: runproto.Manifest{Format: s.Manifest.Format, Tree: op.Tree}, Dir: dir}
	if _, err := inputs.Run(ctx, r); err != nil {
		return err
	}
	plan := launch.Plan(s.Plan)
	plan.Command = runproto.Command{Argv: s.Plan.Command.Setup, Env: op.Env, Files: s.Plan.Command.Files}
	plan.Borrowed, plan.ReadOnlyWorkspace = nil, false
	plan.ReadOnly = slices.DeleteFunc(slices.Clone(plan.ReadOnly), func(name string) bool {
		return s.Root != "" && fsutil.Within(fsutil.Real(xdg.Expand(name)), string(s.Root))
	})
	target, err := s.newTarget(plan, dir)
	if err != nil {
		return err
	}
	target.Services = services
	p, err := plan.Start(ctx, target)
	if err != nil {
		return err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, p.Close)()
	p.Stdin.Close()
	if err := r.reply(runproto.Reply{}); err != nil {
		return err
	}

	conn := &session.Conn{ReadWriteCloser: r.Stream}
	var relaying sync.WaitGroup
	for _, output := range []io.ReadCloser{p.Stdout, p.Stderr} {
		relaying.Go(func() {
			defer output.Close()
			_, _ = io.Copy(conn.Writer(runproto.PacketStderr), output) // sending the Exit reports a cut link
		})
	}
	var exit runproto.Exit
	exit.Status, err = p.Wait() // which returns when none of its processes is left
	if err != nil {
		exit.Problem = err.Error()
	}
	relaying.Wait()
	if exit.Status != 0 || err != nil {
		exit.Denied = services.Denied()
		return conn.SendJSON(runproto.PacketExit, exit)
	}
	view := sandbox.View{ReadsAll: true, NoGit: true}
	view.Add(sandbox.ReadOnly, dir, inHelper)
	// The helper writes nothing if the result is too large, so that can still be the Exit's problem.
	archive := &lazyWriter{open: func() (io.Writer, error) { return r.Stream, conn.SendJSON(runproto.PacketExit, exit) }}
	err = runHelper(ctx, view, task{PackSetup: &setupResult{inHelper, p.Placed, s.Limits}}, nil, archive)
	if err != nil && archive.w == nil {
		return conn.SendJSON(runproto.PacketExit, runproto.Exit{Status: failure.Internal, Problem: "its result cannot be stored: " + err.Error()})
	}
	return err
}

// setupResult has the arguments of worktree.PackSetupResult.
type setupResult struct {
	Dir    string
	Placed exact.List
	Limits runproto.Limits
}
