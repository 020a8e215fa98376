// Package worktree creates the agent's working tree from the bundle that the host sent,
// and collects the agent's changes to send back.
package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/filters"
)

// checkout makes the agent's repository from a manifest.
type checkout runproto.Manifest

func (m checkout) createRepository(ctx context.Context, store git.Store, packDir, workspace string) error {
	gitDir := filepath.Join(workspace, ".git")
	head := m.Head
	if m.Branch != "" {
		head = "ref: " + string(m.Branch)
	}
	files := map[string]string{"HEAD": head + "\n", "config": m.config(), "info/exclude": string(m.Ignore)}
	if m.Head != "" {
		index, err := os.ReadFile(filepath.Join(store.Dir, headIndex))
		if err != nil {
			return err
		}
		files["index"] = string(index)
	}
	if err := git.Init(gitDir, git.Format(m.Format), files); err != nil {
		return err
	}
	packs, err := git.PacksIn(packDir)
	if err == nil {
		err = sharePacks(packDir, gitDir, packs)
	}
	if err == nil {
		err = git.WriteShallow(gitDir, m.Shallow)
	}
	if err != nil || m.Head == "" {
		return err
	}

	repo := git.OpenStore(ctx, gitDir, git.Format(m.Format)).InWorkTree(workspace).
		Configured("core.packedGitWindowSize", "8m").Configured("core.packedGitLimit", "32m") // as in a store
	if err := repo.Run(nil, nil, "update-ref", "HEAD", m.Head); err != nil {
		return err
	}
	if err := m.createRefs(repo); err != nil {
		return err
	}
	if err := m.createShared(repo); err != nil {
		return err
	}
	if m.Stopped != nil {
		if err := errors.Join(writeStopped(gitDir, m.Stopped), repo.UpdateIndex(m.Stopped.Index)); err != nil {
			return err
		}
		refreshStopped(repo, m.Stopped)
	}
	if err := errors.Join(m.markAbsent(repo, workspace), m.createSubmodules(ctx, workspace, nil)); err != nil {
		return err
	}
	return filters.Install(m.Filters, repo, gitDir, git.Format(m.Format)) // last, since it works only in the sandbox
}

// sharePacks gives a repository packs. It copies them if it is on another mount, as in a bare guest.
func sharePacks(from, gitDir string, packs []string) error {
	to := filepath.Join(gitDir, "objects/pack")
	if err := git.LinkPacks(from, to, packs); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	for _, pack := range packs {
		for _, name := range []string{pack + ".pack", pack + ".idx"} {
			if err := copyWhole(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyWhole never shows half of a file.
func copyWhole(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	partial, err := os.CreateTemp(filepath.Dir(to), "tmp_pack_")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, source)
	if err := errors.Join(err, partial.Chmod(0o444), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), to)
}

// createRefs creates the refs of a run that is continued. Its stashes come first among them, from the newest on.
func (m checkout) createRefs(repo git.Repo) error {
	for i, ref := range slices.Backward(m.Refs) {
		message := "from the run before"
		if ref.Name == runproto.Stash || ref.Name == fmt.Sprint(runproto.StashPrefix, i) {
			switch subject, err := repo.Output("log", "--no-walk", "--min-parents=2", "--format=%s", ref.ID, "--"); {
			case err != nil:
				return err
			case m.isAutostash(ref.ID):
				continue
			case ref.Name == runproto.Stash || strings.HasPrefix(subject, "WIP on ") || strings.HasPrefix(subject, "On "): // or else it is a branch with such a name
				ref.Name, message = runproto.Stash, untrusted.Clip(cmp.Or(subject, message), 1000)
			}
		}
		if err := repo.Run(nil, nil, "update-ref", "--create-reflog", "-m", message, ref.Name, ref.ID); err != nil { // git finds stashes through the reflog
			return err
		}
	}
	return nil
}

// isAutostash reports whether git's notes on the stopped merge or rebase name this stash, so that git restores it by itself.
func (m checkout) isAutostash(id string) bool {
	return m.Stopped != nil && slices.ContainsFunc(m.Stopped.Files, func(f runproto.File) bool {
		return strings.HasSuffix(strings.ToLower(string(f.Path)), "autostash") && strings.HasPrefix(string(f.Content), id)
	})
}

// createShared creates the user's default branch and tags, except where a run that is
// continued has its own.
func (m checkout) createShared(repo git.Repo) error {
	var commands []string
	for _, ref := range m.Shared {
		clashes := func(other runproto.Ref) bool { return runproto.RefsClash(ref.Name, other.Name) }
		if !clashes(runproto.Ref{Name: cmp.Or(string(m.Branch), "HEAD")}) && !slices.ContainsFunc(m.Refs, clashes) {
			commands = append(commands, "create "+ref.Name, ref.ID)
		}
	}
	if len(commands) == 0 {
		return nil
	}
	if err := repo.Run(git.Terminated(commands, 0), nil, "update-ref", "-z", "--stdin"); err != nil || m.OriginHead == "" {
		return err
	}
	return repo.Run(nil, nil, "symbolic-ref", "refs/remotes/origin/HEAD", m.OriginHead)
}

// markAbsent keeps git from showing as deleted the files and submodules that the user
// never checked out.
func (m checkout) markAbsent(repo git.Repo, workspace string) error {
	if !m.Sparse && !fsutil.Exists(filepath.Join(workspace, ".gitmodules")) {
		return nil
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	var absent []string
	err = repo.EachSubmodule(func(e git.Entry) {
		isLink := func(name string) bool { _, err := root.Readlink(name); return err == nil }
		if !slices.ContainsFunc(slices.Collect(fsutil.Parents(e.Path)), isLink) {
			_ = root.MkdirAll(e.Path, 0o777) // a file may have taken its place
		}
		if m.isElsewhere(e) {
			absent = append(absent, e.Path)
		}
	})
	if err == nil && m.Sparse {
		var deleted []string
		deleted, err = repo.List(nil, "ls-files", "-z", "--deleted")
		absent = append(absent, deleted...)
	}
	if err != nil || len(absent) == 0 {
		return err
	}
	return repo.Run(git.Terminated(absent, 0), nil, "update-index", "--skip-worktree", "-z", "--stdin")
}

// config returns the agent's .git/config. Later entries win.
func (m checkout) config() string {
	settings := slices.Concat(git.FallbackIdentity, []string{"core.bare", "false", "gc.auto", "0"}, m.Settings)
	if m.Sparse {
		// A partial clone lacks the objects that it has not checked out. With a promisor remote,
		// git commit accepts that.
		settings = append(settings, `remote "unsent".promisor`, "true")
	}
	return git.ConfigText(settings)
}

// receive adds the packs in the tar that project.Bundle.Send wrote to a store, and returns their names. The store
// gets none until all are whole, because one that is cut short would fail every later snapshot.
func receive(r io.Reader, store git.Store) (packs []string, _ error) {
	dir, err := os.MkdirTemp(store.Dir, "tmp-packs-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	err = archive.Extract(r, archive.Policy{
		Place: func(header *archive.Header) (*os.Root, string, error) {
			if !strings.HasPrefix(header.Name, "pack-") && header.Name != runproto.TimesName || strings.Contains(header.Name, "/") {
				return nil, "", archive.ErrUnwanted
			}
			if pack, isIndex := strings.CutSuffix(header.Name, ".idx"); isIndex {
				packs = append(packs, pack)
			}
			return root, header.Name, nil
		},
		Kinds:  []byte{archive.File},
		Wanted: "a pack",
		Limits: archive.Unlimited,
		Style:  archive.Style{FileMode: func(fs.FileMode) fs.FileMode { return 0o444 }},
	})
	if times := "/" + runproto.TimesName; err == nil && fsutil.Exists(dir+times) {
		err = os.Rename(dir+times, store.Dir+times)
	}
	if err != nil {
		return nil, err
	}
	return packs, git.LinkPacks(dir, store.PackDir(), packs)
}
