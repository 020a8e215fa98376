package supervisor

import (
	"bufio"
	"bytes"
	"compress/gzip"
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

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/system"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// inHelper is where a helper finds the guest's whole folder, if it needs that.
const inHelper = "/run/guest"

// newTarget returns the place for a command whose workspace and home are below dir.
func (s *supervisor) newTarget(plan launch.Plan, dir string) launch.Target {
	target := launch.Target{Scratch: filepath.Dir(filepath.Join(dir, worktree.HomeDir))}
	target.Mounts, target.Project = plan.WorkspaceMounts(filepath.Join(dir, worktree.WorkspaceDir), string(s.Root))
	target.Dir = path.Join(target.Project, string(s.Subfolder))
	return target
}

// withStart has a preparation make the folder in which the command starts, because the user may be in one that holds no file.
func (s *supervisor) withStart(p worktree.Preparation) worktree.Preparation {
	p.Start = s.Subfolder
	if dev := s.Plan.Devcontainer; dev != nil {
		p.Folders = exact.List{dev.Subfolder}
	}
	return p
}

// describeCommand sets the plan and the target, and begins to look for what the command needs of this machine.
func (s *supervisor) describeCommand(ctx context.Context) {
	s.plan = launch.Plan(s.Plan)
	image := s.plan.FindImage(ctx)
	if s.CachedSetup != "" {
		s.plan.Command.Setup = nil
	}
	s.target = s.newTarget(s.plan, s.scratch.Path(""))
	s.target.Image = image
	if s.CachedSetup != "" && s.plan.NoSandbox {
		s.target.Before = system.Step(system.Restore)
	}
	for i := 0; i+1 < len(s.Manifest.Settings); i += 2 {
		if !strings.HasPrefix(s.Manifest.Settings[i], "core.") { // those describe one repository
			s.target.GitSettings = append(s.target.GitSettings, s.Manifest.Settings[i:i+2]...)
		}
	}
	s.plan.LookAround(&s.target)
}

// prepare reads the bundle, and fills the workspace and the home.
func (s *supervisor) prepare(ctx context.Context) (err error) {
	if err := errors.Join(os.Mkdir(s.scratch.Path("collect"), 0o700), os.MkdirAll(s.scratch.Path(worktree.HomeDir), 0o700)); err != nil {
		return err
	}
	s.bundle = bufio.NewReaderSize(s.Bundle, 256<<10)
	if s.Compressed {
		s.bundle, err = gzip.NewReader(s.bundle)
		if err != nil {
			return err
		}
	}
	if s.Personal != nil {
		if err := s.receivePersonal(); err != nil {
			return fmt.Errorf("cannot unpack your own files for the agent: %w", err)
		}
	}
	if s.Restore > 0 {
		k, view := s.kept(sandbox.Writable)
		if err := runHelper(ctx, view, task{Restore: k}, io.LimitReader(s.bundle, s.Restore), io.Discard); err != nil {
			return failure.Hint(fmt.Errorf("cannot restore the kept state: %w", err), "qubicle run --continue starts from the files and commits alone")
		}
	}
	prepared, err := s.writeWorkspace(ctx)
	if err != nil {
		return err
	}
	for _, notice := range prepared.Notices {
		s.notice(notice)
	}
	private.Report(s.notice, folders.Absolute(string(s.Root), prepared.Private), "borrow")
	if s.layered != nil {
		s.layered.Overlay = worktree.Overlay{Upper: "/run/upper", Tree: s.Manifest.Tree, Base: prepared.Base}
	}
	s.borrowed = prepared.Borrowed
	if s.Root != "" && s.target.Project != string(s.Root) && (!s.Plan.Bare || len(s.borrowed) > 0) {
		s.notice(fmt.Sprintf("the project cannot have its own path here, and is only at %s; a virtualenv will not work there", s.target.Project))
	}
	for _, name := range s.Plan.ReadOnly { // the mount point for a file is not the agent's work
		info, _ := os.Stat(xdg.Expand(name)) // the command's start reports the error
		if name, isInside := strings.CutPrefix(filepath.Clean(xdg.Expand(name)), s.target.Project+"/"); isInside && info != nil && !info.IsDir() {
			s.borrowed = append(s.borrowed, name)
		}
	}
	return nil
}

func (s *supervisor) writeWorkspace(ctx context.Context) (prepared worktree.Prepared, err error) {
	p := s.withStart(worktree.Preparation{
		Manifest: s.Manifest, Limits: s.Limits, Dir: s.scratch.Path(""), Root: s.Root, Borrow: s.Borrow,
		HasSetupResult: s.CachedSetup != "", HasSentPacks: s.Packs != "", Links: s.personalLinks(),
	})
	if s.call.Source == qrexec.Local && s.Root != "" && !s.Plan.Bare && !s.Borrow.Sent && len(s.Borrow.Folders()) > 0 {
		p.Project = "/run/project"
	}
	if err := p.Receive(ctx, s.bundle); err != nil {
		return prepared, err
	}
	all := worktree.Steps{Write: true, Finish: true, Unpack: true}
	if !p.HasSentPacks && p.Project == "" && !p.Borrow.Sent && !p.HasSetupResult {
		p.Steps = all
		s.beginCommand(ctx)
		return p.Run(ctx, s.bundle)
	} else if !s.canLayer() {
		return s.runPreparation(ctx, p, "", all)
	}
	p.Written, err = s.layer(ctx, p)
	if sandbox.IsOverlayError(err) && s.unlayer() == nil {
		return s.runPreparation(ctx, p, "", all)
	} else if err != nil || !p.HasSetupResult {
		return p.Written, err
	}
	return s.runPreparation(ctx, p, "", worktree.Steps{Unpack: true})
}

// runPreparation takes some steps in a sandbox. The archives can be read only once, so a step that may fail on one base leaves them.
func (s *supervisor) runPreparation(ctx context.Context, p worktree.Preparation, base string, steps worktree.Steps) (prepared worktree.Prepared, err error) {
	var view sandbox.View
	var archives io.Reader
	var output bytes.Buffer
	p.Dir, p.Steps, p.IsOverlay = s.show(&view, sandbox.Writable, p.Dir, inHelper), steps, s.layered != nil
	if steps.Unpack {
		archives = s.bundle
	}
	if p.IsOverlay {
		p.Unpack = p.Unpack || !p.HasSetupResult
		view.Add(sandbox.Writable, s.workspace(), path.Join(inHelper, worktree.WorkspaceDir))
	}
	if p.Project != "" {
		view.Add(sandbox.ReadOnly, string(s.Root), p.Project)
		view.Leases = true
	}
	if base != "" {
		p.Base = s.show(&view, map[bool]sandbox.Kind{false: sandbox.ReadOnly, true: sandbox.Writable}[steps.FillsBase], base, "/run/base")
	}
	if steps.Finish && !p.Borrow.Sent && !p.HasSetupResult { // whose archives go into the home too
		s.beginCommand(ctx)
	}
	if err := s.runInWorkspace(ctx, view, task{Prepare: &p}, archives, &output); err != nil {
		return prepared, err
	}
	err = frame.Read(&output, runproto.MaxRequest, &prepared)
	return prepared, err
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
