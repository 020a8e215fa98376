// Package inplace runs one command in the sandbox, directly on the project. Held paths,
// which the host would run or load, are mounted read-only if they exist. A path that does
// not exist cannot be mounted over without creating it. So new held paths are reported
// after the command, and marked so that the host does not use them.
package inplace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/scratch"
	"qubicle/vm-side/sandbox/trust"
)

// Guard protects a project's held paths from one command, and finds the new ones afterwards.
type Guard struct {
	project project.Project
	profile config.Profile
	// readOnly is set if the command cannot write the project at all. lasting is set for a session.
	readOnly, lasting bool
	// mountsGit is set if bubblewrap, and not Init, makes .git read-only.
	mountsGit bool
	// firstProtection waits for the first scan, which sets the fields below.
	firstProtection func() (*sandbox.Protection, error)
	// hidden has the paths of the project that the command must not read.
	hidden  []string
	folders *folders
	before  scan
	// process is set once the command may start, and so is grant unless readOnly is.
	grant   *trust.Grant
	process *sandbox.Process

	// These are for Renew. quietFolders are those that existed before the running commands, and
	// firstSeen has the held paths that have appeared since.
	firstIdentity string
	quietFolders  map[string]*folder
	firstSeen     map[exact.String]time.Time
}

// NewGuard starts to scan the project for the held paths that exist before the command does.
func NewGuard(ctx context.Context, o Options) *Guard {
	g := &Guard{project: o.Project, profile: o.Profile, readOnly: o.Workspace == runproto.ReadOnly, lasting: o.Watcher != nil}
	// No other sandbox can replace the top .git, so bubblewrap can safely mount it by path.
	if info, err := os.Lstat(o.Project.Root + "/.git"); err == nil && info.IsDir() {
		g.mountsGit = o.Project.GitDir == o.Project.Root+"/.git"
	}
	g.firstProtection = sync.OnceValues(func() (*sandbox.Protection, error) { return g.firstScan(ctx, o.Watcher) })
	go func() { _, _ = g.firstProtection() }() // the sandbox gets the result
	return g
}

func (g *Guard) firstScan(ctx context.Context, watcher *Watcher) (_ *sandbox.Protection, err error) {
	root := g.project.Root
	g.folders = loadFolders(root)
	if g.lasting {
		g.folders.watch = func(dir string) { watcher.Add(filepath.Join(root, dir), false) }
		g.firstIdentity, g.firstSeen = g.identity(), map[exact.String]time.Time{}
	}
	g.before, err = g.scanWithReferences(ctx)
	if err != nil {
		return nil, err
	}
	g.quietFolders = g.folders.known
	var files []string
	for _, name := range g.before.protectedNames() {
		if g.before.Held[exact.String(name)].Kind != fs.ModeSocket {
			files = append(files, filepath.Join(root, name))
		}
	}
	paths := maps.Clone(g.before.Held)
	if g.mountsGit {
		delete(paths, ".git")
	}
	protection := g.protection(paths)
	if protection == nil && (g.lasting || len(g.hidden) > 0) {
		protection = &sandbox.Protection{Root: exact.String(root)}
	}
	if protection != nil {
		protection.Hidden, protection.MayBeGone = append(protection.Hidden, g.hidden...), g.lasting
	}
	return protection, trust.MarkIfWritable(files)
}

// scanWithReferences also finds the paths that git's configuration and held links refer to.
func (g *Guard) scanWithReferences(ctx context.Context) (scan, error) {
	proj := g.project
	referenced, err := review.FindReferences(ctx, proj, proj.Root)
	if err == nil {
		err = g.protectOwnFiles(referenced, g.profile)
	}
	if err != nil {
		return scan{}, err
	}
	found := g.folders.scan(referenced.Paths)
	for name, h := range found.Held {
		path := filepath.Join(proj.Root, string(name))
		if h.Kind == fs.ModeSymlink && review.HeldName(string(name)) != "" {
			referenced.Add(path, h.Reason)
		}
		if filepath.Base(path) != ".git" || name == ".git" {
			continue
		}
		// An inner repository that is the user's has hooks and included files too.
		if inner, err := project.Inner(filepath.Dir(path)); err == nil {
			more, err := review.FindReferences(ctx, inner, proj.Root)
			if _, broken := errors.AsType[*git.Error](err); err != nil && !broken {
				return scan{}, err
			}
			maps.Copy(referenced.Paths, more.Paths)
		}
	}
	found.addReferenced(proj.Root, referenced.Paths)
	return found, nil
}

// protectOwnFiles protects the files and folders in the project that Qubicle itself relies
// on. Protecting a path also keeps the command from renaming its parent folders.
func (g *Guard) protectOwnFiles(referenced review.References, profile config.Profile) error {
	scratchParent, err := filepath.Abs(scratch.Parent())
	if err != nil {
		return err
	}
	g.hidden = nil
	type ownFile struct {
		path, what string
		hide       bool
	}
	files := []ownFile{
		{config.Paths()[0], "qubicle's configuration", false},
		{xdg.State(), "qubicle's state folder", true},
		{xdg.Cache(), "qubicle's cache folder", true},
		{scratchParent, "the folder for the files of running guests ($TMPDIR)", true},
	}
	for _, secret := range profile.Secrets {
		files = append(files, ownFile{xdg.Expand(string(secret)), "a key file or agent socket", true})
	}
	if len(profile.Vault.Rules) > 0 {
		files = append(files, ownFile{xdg.Expand(string(profile.Vault.KnownHosts)), "the vault's known_hosts", false})
	}
	for _, file := range files {
		referenced.Add(file.path, "it is "+file.what)
		path := fsutil.Real(file.path)
		name, inside := strings.CutPrefix(path, g.project.Root+"/")
		if inside && (file.path == xdg.State() || file.path == xdg.Cache()) {
			_ = os.MkdirAll(path, 0o700) // if this fails, the check below reports the missing folder
		}
		switch {
		case path == g.project.Root || path != scratchParent && fsutil.Within(g.project.Root, path):
			return failure.Hint(fmt.Errorf("%s is %s, so a sandbox may not write there", untrusted.Name(path), file.what),
				"change to the project's own folder")
		case inside && !fsutil.Exists(path):
			return failure.Hint(fmt.Errorf("%s is %s and does not exist, so the command could create it", untrusted.Name(path), file.what),
				"create it, or choose a place outside the project")
		case inside && file.hide:
			g.hidden = append(g.hidden, name)
		}
	}
	return nil
}

// Target returns the mounts that make the project writable, except for its held paths.
func (g *Guard) Target() launch.Target {
	root := g.project.Root
	var view sandbox.View
	if g.readOnly {
		view.Add(sandbox.ReadOnly, root, root)
	} else {
		view.Add(sandbox.Writable, root, root)
	}
	// A linked working tree or a submodule keeps its repository elsewhere.
	if dir := fsutil.Real(g.project.CommonDir()); g.project.GitDir != "" && !fsutil.Within(dir, root) {
		view.Add(sandbox.ReadOnly, dir, dir)
	}
	if g.mountsGit {
		view.Add(sandbox.ReadOnly, g.project.GitDir, g.project.GitDir)
	}
	return launch.Target{Mounts: view.Mounts, FindProtection: g.firstProtection, Project: root, Dir: filepath.Join(root, g.project.Subfolder), BeforeCommand: g.saveGrant}
}

// protection returns the mounts for some held paths, or nil if they need none.
func (g *Guard) protection(paths map[exact.String]held) *sandbox.Protection {
	p := &sandbox.Protection{Root: exact.String(g.project.Root), MayBeGone: true}
	for name, h := range paths {
		switch {
		case h.Kind == fs.ModeSocket || slices.Contains(g.hidden, string(name)):
			p.Hidden = append(p.Hidden, string(name))
		case h.protected() && !g.readOnly:
			p.ReadOnly = append(p.ReadOnly, string(name))
		}
	}
	if len(p.ReadOnly)+len(p.Hidden) == 0 {
		return nil
	}
	return p
}

// saveGrant records the sandbox's write access on disk, so that the host distrusts what
// the command writes even if this process is killed.
func (g *Guard) saveGrant(process *sandbox.Process) error {
	g.process = process
	if g.readOnly {
		g.folders.save()
		return nil
	}
	grant := g.grant
	if grant == nil {
		grant = &trust.Grant{Root: exact.String(g.project.Root), Init: trust.FindProcess(process.Init)}
	}
	before, err := json.Marshal(g.before)
	if err != nil {
		return err
	}
	grant.Protected, grant.Scan = g.before.protectedNames(), before
	if err := grant.Save(); err != nil {
		return err
	}
	g.grant = grant
	return nil
}
