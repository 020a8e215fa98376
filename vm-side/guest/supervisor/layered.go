package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/shelf"
)

// layered is a workspace that is an overlay on a base.
type layered struct {
	sandbox.Layered
	worktree.Overlay
	// held keeps the base from being deleted.
	held *os.File
}

// canLayer is false for root in a container, whose other users an overlay of ours could not hold, and where
// the command's own sandboxes would be unable to rename folders. A limit on the disk would not count the base.
func (s *supervisor) canLayer() bool {
	return s.Packs != "" && !s.Plan.NoSandbox && !s.Plan.Nested && s.Plan.Resources.Disk == 0 && s.scratch.HoldsOverlay() && sandbox.CanLayer()
}

// layer prepares the workspace on a base that is near enough, or else on a new one.
func (s *supervisor) layer(ctx context.Context, p worktree.Preparation) (prepared worktree.Prepared, err error) {
	info, err := os.Stat(s.workspace()) // whose mode shows the umask, which the files get too
	if err != nil {
		return prepared, err
	}
	bases := shelf.Shelf{Kind: shelf.Checkouts, Project: string(s.Root), Profile: s.call.Argument + " " + info.Mode().String()}
	var tried []string
	isDone := func() bool {
		for _, base := range bases.Paths() {
			if slices.Contains(tried, base) {
				continue
			}
			tried = append(tried, base)
			if held := shelf.Hold(base); held != nil {
				s.useBase(base, held)
				prepared, err = s.runPreparation(ctx, p, base, worktree.Steps{Write: true, Finish: true})
				if err == nil {
					shelf.MarkUsed(base)
				}
				if err == nil || sandbox.IsOverlayError(err) || s.unlayer() != nil {
					return true
				}
			}
		}
		return false
	}
	if isDone() {
		return prepared, err
	}
	defer bases.AwaitTurn()()
	if isDone() {
		return prepared, err
	}
	key := rand.Text()
	held, err := bases.Add(key, func(dir string) (err error) {
		p.Written, err = s.runPreparation(ctx, p, dir, worktree.Steps{Write: true, FillsBase: true})
		return err
	})
	if err != nil {
		return prepared, err
	}
	s.useBase(bases.Path(key), held)
	return s.runPreparation(ctx, p, "", worktree.Steps{Finish: true})
}

func (s *supervisor) useBase(base string, held *os.File) {
	lower := exact.List{base + "/" + worktree.BaseFiles}
	if s.Manifest.Repository {
		lower = append(lower, string(s.Packs))
	}
	s.layered = &layered{Layered: sandbox.Layered{Upper: exact.String(s.workspace()), Lower: lower}, held: held}
}

func (s *supervisor) workspace() string { return s.scratch.Path(worktree.WorkspaceDir) }

// unlayer leaves an empty workspace that is no overlay.
func (s *supervisor) unlayer() error {
	s.abandonCommand()
	s.layered.release()
	s.layered = nil
	s.scratch.Free(worktree.StoreDir + "/index")
	return errors.Join(fsutil.RemoveAll(s.workspace()), os.Mkdir(s.workspace(), 0o777))
}

func (l *layered) release() {
	if l != nil {
		l.held.Close()
	}
}

// flatten replaces the overlay with a copy, for a command that cannot mount it.
func (s *supervisor) flatten(ctx context.Context) error {
	view, flat := sandbox.View{NoGit: true}, s.scratch.Path("flat")
	view.Add(sandbox.ReadOnly, s.workspace(), runproto.Workspace)
	view.Add(sandbox.Writable, flat, inHelper)
	err := os.Mkdir(flat, 0o777)
	if err == nil {
		err = s.runInWorkspace(ctx, view, task{Flatten: inHelper}, nil, io.Discard)
	}
	if err != nil {
		return err
	}
	s.layered.release()
	s.layered = nil
	return errors.Join(fsutil.RemoveAll(s.workspace()), os.Rename(flat, s.workspace()))
}

// runInWorkspace is runHelper for a view that has the workspace. While the command lives, the helper gets that one's overlay.
func (s *supervisor) runInWorkspace(ctx context.Context, view sandbox.View, t task, input io.Reader, output io.Writer) error {
	if s.Packs != "" {
		view.Add(sandbox.ReadOnly, string(s.Packs), worktree.SentPacks)
	}
	if s.layered == nil {
		return runHelper(ctx, view, t, input, output)
	}
	l := s.layered.Layered
	if s.process != nil {
		var err error
		l.Mount, err = s.process.Workspace()
		defer l.Mount.Close()
		if err != nil && slices.Contains(view.Mounts, sandbox.Mount{Kind: sandbox.Writable, Source: s.workspace(), Target: runproto.Workspace}) {
			return err
		}
	}
	if err := view.AddLayered(l); err != nil {
		return err
	}
	if t.Collect != nil {
		t.Collect.Overlay = &s.layered.Overlay
		view.Add(sandbox.ReadOnly, s.workspace(), s.layered.Overlay.Upper)
	}
	return runHelper(ctx, view, t, input, output)
}
