package supervisor

import (
	"bytes"
	"context"
	"io"
	"os"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/guest/transfer"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// Off Qubes the supervisor has the user's own rights. So whatever touches a path or
// an archive that an agent could have written runs in a helper sandbox, and the
// supervisor only passes bytes on.

// HelperCommand is the argument that makes this program call Helper.
const HelperCommand = "_helper"

// task is what a helper is to do. One of its pointers, or one of its paths, is set.
type task struct {
	Prepare   *worktree.Preparation
	PackSetup *setupResult
	Flatten   string
	Collect   *worktree.Collection
	// Sync comes with Collect, which describes the workspace.
	Sync          *runproto.Sync
	Save, Restore *transfer.Kept
	CopyOut       exact.String
	CopyIn        exact.String
	Writable      exact.List
}

// Helper runs in a sandbox of its own. It reads a task and then that task's input
// from stdin, and writes the task's output to stdout.
func Helper() error {
	var t task
	if err := frame.Read(os.Stdin, runproto.MaxRequest, &t); err != nil {
		return err
	}
	ctx := context.Background()
	switch {
	case t.Prepare != nil:
		prepared, err := t.Prepare.Run(ctx, os.Stdin)
		if err != nil {
			return err
		}
		return frame.Write(os.Stdout, prepared)
	case t.PackSetup != nil:
		return worktree.PackSetupResult(os.Stdout, t.PackSetup.Dir, t.PackSetup.Placed, t.PackSetup.Limits)
	case t.Flatten != "":
		return folders.CopyAll(runproto.Workspace, t.Flatten)
	case t.Sync != nil:
		stale, err := t.Collect.Sync(ctx, *t.Sync, os.Stdin)
		if err != nil {
			return err
		}
		return frame.Write(os.Stdout, runproto.Reply{Stale: stale})
	case t.Collect != nil:
		return t.Collect.Collect(ctx, os.Stdout)
	case t.Save != nil:
		return t.Save.Save(os.Stdout)
	case t.Restore != nil:
		return t.Restore.Restore(os.Stdin)
	case t.CopyOut != "":
		return transfer.CopyOut(string(t.CopyOut), os.Stdout)
	}
	return transfer.CopyIn(string(t.CopyIn), t.Writable, os.Stdin)
}

// runHelper carries out a task. The input may be nil.
func runHelper(ctx context.Context, view sandbox.View, t task, input io.Reader, output io.Writer) error {
	var stdin bytes.Buffer
	if err := frame.Write(&stdin, t); err != nil {
		return err
	}
	job := sandbox.Job{Argv: exact.List{sandbox.Guest, HelperCommand}, Env: git.Sealed()}
	if input == nil {
		return view.RunTool(ctx, job, &stdin, output)
	}
	return view.RunTool(ctx, job, io.MultiReader(&stdin, input), output)
}

// collection describes the workspace to a helper, which gets it mounted as workspace says.
func (s *supervisor) collection(workspace sandbox.Kind) (*worktree.Collection, sandbox.View) {
	c, view := &worktree.Collection{Manifest: s.sent, Synced: s.synced, Limits: s.Limits, Borrowed: s.borrowed}, sandbox.View{ReadsAll: true, Leases: true}
	c.Workspace = s.show(&view, workspace, s.workspace(), runproto.Workspace)
	// Git writes an object anew if it cannot touch the pack that already has it.
	c.Store = s.show(&view, sandbox.Writable, s.scratch.Path(worktree.StoreDir), "/run/store")
	c.Scratch = s.show(&view, sandbox.Writable, s.scratch.Path("collect"), "/run/collect")
	return c, view
}

// kept describes the kept state to a helper, which gets the home mounted as home says.
func (s *supervisor) kept(home sandbox.Kind) (*transfer.Kept, sandbox.View) {
	k, view := &transfer.Kept{Paths: s.Keep}, sandbox.View{ReadsAll: true}
	k.Home = s.show(&view, home, s.scratch.Path(worktree.HomeDir), "/run/home")
	k.StampFile = s.show(&view, sandbox.Writable, s.scratch.Path("collect"), "/run/collect") + "/kept-stamp"
	return k, view
}

// commandFolders shows a helper the folders that the command can write, at the same paths.
// The workspace is only at runproto.Workspace: its other path may lead through the home,
// where a link would redirect the mount.
func (s *supervisor) commandFolders(kind sandbox.Kind) (view sandbox.View, folders []string) {
	view.NoGit = true
	folders = []string{runproto.Workspace, launch.Home(), "/tmp"}
	for i, name := range []string{worktree.WorkspaceDir, worktree.HomeDir, "command/tmp"} {
		if fsutil.Exists(s.scratch.Path(name)) { // only the workspace outlasts the command
			s.show(&view, kind, s.scratch.Path(name), folders[i])
		}
	}
	return view, folders
}
