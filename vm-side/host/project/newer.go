package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// UsersBranches is where a guest has the user's own branch after a sync.
const UsersBranches = "refs/remotes/user/"

// Newer is the user's side of a run as it is now. Of its manifest, Tree, Head, Shared, Shallow and Submodules are new.
type Newer struct {
	runproto.Manifest
	// FromCommits is set if Tree is a checkout of Head, or is empty if that has not moved. The
	// working tree is then on another branch, or was not wanted.
	FromCommits bool
	// NotCheckedOut has the paths that a sparse checkout leaves out.
	NotCheckedOut map[string]bool
	Warnings      []string
}

// PackNewer adds to store, which has all that earlier describes, what is new in the project. It
// follows selection.From, and takes the working tree only while that is checked out. dir is for temporary files.
func (p Project) PackNewer(ctx context.Context, dir string, store git.Store, earlier runproto.Manifest, selection Selection) (Newer, error) {
	now, err := p.Describe(ctx)
	if err != nil {
		return Newer{}, err
	} else if now.Format != earlier.Format || earlier.Repository && !now.Repository {
		return Newer{}, failure.Hint(errors.New("the project is no longer the repository that was sent"), "start a new run")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Newer{}, err
	}
	bundle := &Bundle{Manifest: earlier, Store: store}
	bundle.Tree = ""
	if selection.From != "" && string(now.Branch) != selection.From {
		selection.Clean, now.Head = true, p.commitOf(ctx, selection.From)
		if now.Head == "" && earlier.Head != "" {
			return Newer{}, failure.Hint(fmt.Errorf("the run began on %s, which is gone", ShortName(selection.From)), "make it again with git branch, at the commit that the agent is to get")
		}
		bundle.Warnings = append(bundle.Warnings, ShortName(selection.From)+" is not checked out, so only its commits are brought")
	}
	if earlier.Repository && now.Head+earlier.Head != "" {
		bundle.Head = cmp.Or(now.Head, earlier.Head)
		err = p.packNewCommits(ctx, dir, bundle, earlier, selection)
	}
	if err == nil && bundle.Head != "" {
		bundle.Submodules = nil
		err = p.packSubmodules(ctx, bundle, "", bundle.Head, selection.Clean, earlier.Submodules)
	}
	if err == nil && (!selection.Clean || bundle.Head != earlier.Head) {
		err = p.packFiles(ctx, dir, bundle, earlier.Tree, selection)
	}
	newer := Newer{bundle.Manifest, selection.Clean, map[string]bool{}, bundle.Warnings}
	if err == nil && now.Sparse {
		err = p.Repo(ctx).Records(nil, 0, func(record string) error {
			if path, isSkipped := strings.CutPrefix(record, "S "); isSkipped {
				newer.NotCheckedOut[path] = true
			}
			return nil
		}, "ls-files", "-t", "-z")
	}
	return newer, err
}

func (p Project) packFiles(ctx context.Context, dir string, bundle *Bundle, earlier string, selection Selection) error {
	sent := snapshot.ReadEarlier(bundle.Store, earlier)
	found, err := p.listFiles(ctx, bundle, dir, selection, nil)
	if err != nil {
		return err
	}
	defer found.Folder.Close()
	defer found.Close()
	bundle.Tree, err = found.SnapshotLike(bundle.Store, sent)
	p.saveHashes(found.Folder)
	return err
}

// packNewCommits brings the bundle's shared refs up to date, and adds the commits that lead from
// earlier to them and to its Head. Those that come from further back get a boundary of their own.
func (p Project) packNewCommits(ctx context.Context, dir string, bundle *Bundle, earlier runproto.Manifest, selection Selection) error {
	refs, _ := p.sharedRefs(ctx, bundle.Head)
	branch, isBranch := strings.CutPrefix(selection.From, "refs/heads/")
	if isBranch {
		refs = append(refs, sharedRef{runproto.Ref{Name: selection.From, ID: bundle.Head}, bundle.Head, true})
	} else {
		branch = "head"
	}
	refs = append(refs, sharedRef{runproto.Ref{Name: UsersBranches + branch, ID: bundle.Head}, bundle.Head, true})
	refs = slices.DeleteFunc(refs, func(ref sharedRef) bool { return slices.Contains(earlier.Shared, ref.Ref) })
	old := earlier.Commits()
	var tips []string
	for _, ref := range refs {
		if ref.needed && !slices.Contains(old, ref.commit) {
			tips = append(tips, ref.commit)
		}
	}
	if len(refs) == 0 {
		return nil
	}
	sent, err := history{repo: bundle.Store.With("GIT_SHALLOW_FILE=" + filepath.Join(dir, "shallow"))}.all(dir, earlier)
	if err != nil {
		return err
	}
	objects, cut, err := p.objects()
	if err != nil {
		return err
	}
	added, err := p.listNew(ctx, tips, old, selection.History)
	if err != nil {
		return err
	}
	maps.DeleteFunc(added, func(id string, _ []string) bool { _, has := sent[id]; return has })
	maps.Copy(sent, added)
	bundle.Shallow = slices.Clone(earlier.Shallow)
	for _, id := range slices.Concat(append(slices.Collect(maps.Values(added)), tips)...) {
		if _, has := sent[id]; !has {
			bundle.Shallow, sent[id] = append(bundle.Shallow, id), nil
		}
	}
	for _, id := range cut {
		if _, isNew := added[id]; isNew {
			bundle.Shallow = append(bundle.Shallow, id)
		}
	}
	bundle.Shared = slices.Clone(earlier.Shared)
	for _, ref := range refs {
		if _, has := sent[ref.commit]; has && (ref.needed || len(bundle.Shared) < maxSharedTags) {
			bundle.Shared = append(slices.DeleteFunc(bundle.Shared, func(other runproto.Ref) bool { return other.Name == ref.Name }), ref.Ref)
		}
	}
	return packObjects(bundle.Store, dir, objects, bundle.Shallow, append(bundle.Commits(), git.Excluding(old...)...))
}

// all returns the commits that a manifest describes. It writes their boundary into dir.
func (h history) all(dir string, m runproto.Manifest) (map[string][]string, error) {
	if err := git.WriteShallow(dir, m.Shallow); err != nil || len(m.Commits()) == 0 {
		return map[string][]string{}, err
	}
	return h.list(-1, m.Commits()...)
}

// listNew returns the commits of the user's repository that lead from old to tips.
func (p Project) listNew(ctx context.Context, tips, old []string, depth int) (map[string][]string, error) {
	if len(tips) == 0 {
		return map[string][]string{}, nil
	}
	// The user may have rewritten some of the old ones, and git may have deleted them since.
	return history{repo: p.Repo(ctx)}.list(max(depth, maxDistance), slices.Concat([]string{"--ignore-missing"}, tips, git.Excluding(old...))...)
}
