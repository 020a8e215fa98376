package supervisor

import (
	"bufio"
	"context"
	"io"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/packets"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/system"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// setupDir holds the workspace and the home of a cached setup, or of a build.
const setupDir = "setup"

// serveImagesAndSetup serves the operations that come before the project. The caller
// ends the run if one of them fails.
func (s *supervisor) serveImagesAndSetup(ctx context.Context) error {
	for images, setup := s.Images, s.CachedSetup == runproto.SetupNeeded; images > 0 || setup; {
		stream, err := s.accept(runproto.StreamOperation)
		if err != nil {
			return err
		}
		var op runproto.Operation
		if err := frame.Read(stream, runproto.MaxRequest, &op); err != nil {
			return err
		}
		r := &replier{Stream: stream}
		if op.Kind == runproto.OperationLoad {
			images--
			r.finish(s.loadImage(ctx, op, r))
			continue
		}
		run, shared := s.buildImage, s.services().WithoutVault()
		if op.Kind == runproto.OperationSetup {
			run, setup = s.runSetup, false
		}
		r.finish(run(ctx, op, shared, r))
		shared.Close()
		s.scratch.Free(setupDir)
		s.emptyFolders()
	}
	return nil
}

// receiveInputs writes the only files that a setup or a build gets, and returns the folder that holds its workspace.
func (s *supervisor) receiveInputs(ctx context.Context, p worktree.Preparation, op runproto.Operation, r *replier) (dir string, err error) {
	dir = s.scratch.Path(setupDir)
	if err := s.linkFolders(dir); err != nil {
		return "", err
	}
	p.Manifest, p.Dir, p.Steps = runproto.Manifest{Format: s.Manifest.Format, Tree: op.Tree}, dir, worktree.Steps{Write: true, Unpack: true}
	packs := bufio.NewReaderSize(r, 256<<10)
	if err := p.Receive(ctx, packs); err != nil {
		return "", err
	}
	_, err = p.Run(ctx, packs)
	return dir, err
}

func (s *supervisor) runSetup(ctx context.Context, op runproto.Operation, services *network.Network, r *replier) error {
	dir, err := s.receiveInputs(ctx, s.withStart(worktree.Preparation{}), op, r)
	if err != nil {
		return err
	}
	plan := launch.Plan(s.Plan)
	plan.Command = runproto.Command{Argv: s.Plan.Command.Setup, Env: op.Env, Files: s.Plan.Command.Files}
	plan.Borrowed, plan.Sidecars, plan.ReadOnlyWorkspace = nil, nil, false
	plan.ReadOnly = slices.DeleteFunc(slices.Clone(plan.ReadOnly), func(name string) bool {
		return s.Root != "" && fsutil.Within(fsutil.Real(xdg.Expand(name)), string(s.Root))
	})
	target := s.newTarget(plan, dir)
	target.Services, target.SkipsPhases = services, true
	if dev := plan.Devcontainer; dev != nil && filepath.Clean(dev.Subfolder) == string(s.Subfolder) { // the inputs are named from the top
		target.Dir = target.Project
	}
	if plan.NoSandbox {
		target.Before, target.After = system.Step(system.Mark), system.Step(system.Record)
	}
	p, err := plan.Start(ctx, target)
	if err != nil {
		return err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, p.Close)()
	if err := r.reply(runproto.Reply{}); err != nil {
		return err
	}

	conn := &packets.Conn{ReadWriteCloser: r.Stream}
	exit := newExit(p.Collect(conn.Writer(runproto.PacketStderr))) // which returns when none of its processes is left
	if exit.Status != 0 || exit.Problem != "" {
		exit.Denied = services.Denied()
		return conn.SendJSON(runproto.PacketExit, exit)
	}
	view := sandbox.View{ReadsAll: true, NoGit: true}
	dir = s.show(&view, sandbox.ReadOnly, dir, inHelper)
	// The helper writes nothing if the result is too large, so that can still be the Exit's problem.
	archive := &lazyWriter{open: func() (io.Writer, error) { return r.Stream, conn.SendJSON(runproto.PacketExit, exit) }}
	err = runHelper(ctx, view, task{PackSetup: &setupResult{dir, p.Placed, s.Limits}}, nil, archive)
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
