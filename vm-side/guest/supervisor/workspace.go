package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/scratch"
)

// inHelper is where a helper finds the guest's whole folder, if it needs that.
const inHelper = "/run/guest"

// newTarget returns the place for a command whose workspace and home are below dir. It
// makes the folder in which the command starts, because the user may be in one that holds no file.
func (s *supervisor) newTarget(plan launch.Plan, dir string) (launch.Target, error) {
	workspace := filepath.Join(dir, worktree.WorkspaceDir)
	target := launch.Target{Scratch: filepath.Dir(filepath.Join(dir, worktree.HomeDir))}
	target.Mounts, target.Project = plan.WorkspaceMounts(workspace, string(s.Root))
	target.Dir = path.Join(target.Project, string(s.Subfolder))
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return target, err
	}
	defer root.Close()
	if dev := plan.Devcontainer; dev != nil {
		_ = root.MkdirAll(filepath.Clean(dev.Subfolder), 0o777) // a create command reports it
	}
	return target, root.MkdirAll(filepath.Clean(string(s.Subfolder)), 0o777)
}

// prepare reads the bundle, and fills the workspace and the home.
func (s *supervisor) prepare(ctx context.Context) (target launch.Target, err error) {
	if err := errors.Join(os.Mkdir(s.scratch.Path("collect"), 0o700), os.MkdirAll(s.scratch.Path(worktree.HomeDir), 0o700)); err != nil {
		return target, err
	}
	if s.Personal != nil {
		if err := s.receivePersonal(); err != nil {
			return target, fmt.Errorf("cannot unpack your own files for the agent: %w", err)
		}
	}
	if s.Restore > 0 {
		k, view := s.kept(sandbox.Writable)
		if err := runHelper(ctx, view, task{Restore: k}, io.LimitReader(s.Bundle, s.Restore), io.Discard); err != nil {
			return target, failure.Hint(fmt.Errorf("cannot restore the kept state: %w", err), "qubicle run --continue starts from the files and commits alone")
		}
	}
	prepared, err := s.writeWorkspace(ctx)
	if err != nil {
		return target, err
	}
	for _, notice := range prepared.Notices {
		s.notice(notice)
	}
	private.Report(s.notice, folders.Absolute(string(s.Root), prepared.Private), "borrow")
	target, err = s.newTarget(launch.Plan(s.Plan), s.scratch.Path(""))
	s.borrowed, s.project, target.Say = prepared.Borrowed, target.Project, s.notice
	if s.Root != "" && s.project != string(s.Root) && (!s.Plan.Bare || len(s.borrowed) > 0) {
		s.notice(fmt.Sprintf("the project cannot have its own path here, and is only at %s; a virtualenv will not work there", s.project))
	}
	if err == nil && s.Personal != nil {
		err = s.linkPersonal()
	}
	for i := 0; i+1 < len(s.Manifest.Settings); i += 2 {
		if !strings.HasPrefix(s.Manifest.Settings[i], "core.") { // those describe one repository
			target.GitSettings = append(target.GitSettings, s.Manifest.Settings[i:i+2]...)
		}
	}
	return target, err
}

func (s *supervisor) writeWorkspace(ctx context.Context) (prepared worktree.Prepared, err error) {
	// Only the caller's own machine has the user's folders, and outlives the run. Without our
	// sandbox, the command could change a file and leave its change time.
	local := s.call.Source == qrexec.Local && s.Root != "" && !s.Plan.Bare
	p := &worktree.Preparation{
		Manifest: s.Manifest, Limits: s.Limits, Dir: s.scratch.Path(""), Root: s.Root, Borrow: s.Borrow, HasSetupResult: s.CachedSetup != "",
		MayReuse: local && !s.Plan.NoSandbox && s.scratch.CanLeave(),
	}
	var view sandbox.View
	dirInHelper := s.show(&view, sandbox.Writable, p.Dir, inHelper)
	if local && !s.Borrow.Sent && len(s.Borrow.Folders()) > 0 {
		p.Project = "/run/project"
		view.Add(sandbox.ReadOnly, string(s.Root), p.Project)
	}
	if reusing := p.MayReuse && s.scratch.Take(s.reuseKey(), worktree.EarlierDir); !reusing && p.Project == "" && !p.Borrow.Sent && !p.HasSetupResult {
		return p.Run(ctx, s.Bundle)
	}
	p.Dir = dirInHelper
	var output bytes.Buffer
	if err := runHelper(ctx, view, task{Prepare: p}, s.Bundle, &output); err != nil {
		return prepared, err
	}
	err = frame.Read(&output, runproto.MaxRequest, &prepared)
	return prepared, err
}

func (s *supervisor) reuseKey() scratch.Key {
	return scratch.Key{Project: string(s.Root), Profile: s.call.Argument}
}

// leaveWorkspace leaves the untouched files for the next run. The command's processes must all have ended.
func (s *supervisor) leaveWorkspace(ctx context.Context) {
	if !fsutil.Exists(s.scratch.Path(worktree.ReusableDir)) {
		return
	}
	s.collecting.Lock()
	defer s.collecting.Unlock()
	view := sandbox.View{NoGit: true}
	view.Add(sandbox.Writable, s.scratch.Path(""), inHelper)
	if runHelper(context.WithoutCancel(ctx), view, task{Tidy: inHelper}, nil, io.Discard) == nil {
		s.scratch.Leave(s.reuseKey(), worktree.ReusableDir)
	}
}

// configureRepository gives the agent's repository what depends on the gateway and the vault.
func (s *supervisor) configureRepository(services *network.Network) error {
	if !s.Manifest.Repository {
		return nil
	}
	settings := slices.Concat(services.Remotes(s.Manifest.Remotes), s.signingSettings(services))
	if len(settings) == 0 {
		return nil
	}
	config, err := os.OpenFile(s.scratch.Path(worktree.WorkspaceDir+"/.git/config"), os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	_, err = config.WriteString(git.ConfigText(settings))
	return errors.Join(err, config.Close())
}

// signingSettings make git sign what the user's signs, if the vault can. They are not global,
// so that the repositories which tests make ask the user nothing.
func (s *supervisor) signingSettings(services *network.Network) []string {
	m := s.Manifest
	commits, tags := services.Signs()
	switch {
	case !m.SignCommits && !m.SignTags:
		return nil
	case m.SignCommits && !commits:
		s.notice("commits are not signed in this run, because the vault offers no key for them")
	case m.SignTags && !tags:
		s.notice("tags are not signed in this run, because the vault offers no key for them")
	}
	return []string{"commit.gpgSign", strconv.FormatBool(m.SignCommits && commits), "tag.gpgSign", strconv.FormatBool(m.SignTags && tags)}
}
