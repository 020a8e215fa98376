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
	"strconv"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// maxDistance is how many commits are sent, besides the newest, to connect HEAD with the default branch or a tag.
const maxDistance = 1000

// history is the commits that are sent, each with its parents.
type history struct {
	repo    git.Repo
	parents map[string][]string
}

// packHistory adds the recent history of HEAD to the bundle, with the default branch, the tags, a stopped
// merge and the submodules' commits. If that exceeds the size limit or is incomplete, as in a partial
// clone, it tries the usual number of commits, then leaves the refs out, and then all commits but HEAD.
func (p Project) packHistory(ctx context.Context, bundle *Bundle, selection Selection) error {
	if bundle.Head == "" {
		return nil
	}
	objects, cut, err := p.objects()
	if err != nil {
		return err
	}
	refs, originHead := p.sharedRefs(ctx, bundle.Head)
	if !selection.Clean && git.IsStopped(p.GitDir) {
		var needed []sharedRef
		bundle.Stopped, needed, err = p.readStopped(ctx)
		if err != nil {
			return err
		}
		refs = append(needed, refs...)
	}
	type attempt struct {
		commits int
		refs    []sharedRef
	}
	usual := min(cmp.Or(selection.History, int(config.DefaultHistory)), int(config.DefaultHistory))
	attempts := []attempt{{max(selection.History, usual), refs}, {usual, refs}, {usual, nil}}
	for i, a := range slices.CompactFunc(attempts, func(a, b attempt) bool { return a.commits == b.commits && len(a.refs) == len(b.refs) }) {
		if i == 1 && selection.History > usual {
			bundle.Warnings = append(bundle.Warnings, "less history is sent than the profile asks for, because it is incomplete or larger than max_size")
		}
		if a.refs == nil {
			bundle.dropStopped()
		}
		h := history{bundle.Store.Borrowing(objects), map[string][]string{}}
		err := git.WriteShallow(bundle.Store.Dir, cut)
		if err == nil {
			err = h.choose(bundle, a.commits, a.refs, cut)
		}
		if err == nil {
			err = p.packCommits(bundle, objects)
		}
		if err == nil && bundle.Size() <= selection.Limits.Size {
			p.describeShared(ctx, bundle, originHead)
			return p.packSubmodules(ctx, bundle, "", bundle.Head, selection.Clean, nil)
		}
		if err := errors.Join(ctx.Err(), os.RemoveAll(bundle.Store.PackDir()), os.Mkdir(bundle.Store.PackDir(), 0o777)); err != nil {
			return err
		}
	}
	bundle.Shallow, bundle.Shared = []string{bundle.Head}, nil
	return packObjects(bundle.Store, bundle.Store.Dir, objects, bundle.Shallow, []string{bundle.Head})
}

// packCommits packs the history that has been chosen.
func (p Project) packCommits(bundle *Bundle, objects string) error {
	// A partial clone may have fetched more since, which adds a pack.
	theirs, _ := git.PacksIn(filepath.Join(objects, "pack"))
	err := p.shelvedHistory(bundle.Store, fmt.Sprint(bundle.Shallow, bundle.Objects(), theirs), func() error {
		return packObjects(bundle.Store, bundle.Store.Dir, objects, bundle.Shallow, bundle.Objects())
	})
	return errors.Join(err, git.WriteShallow(bundle.Store.Dir, bundle.Shallow))
}

// objects returns the repository's object folder, and the commits at which its own history stops.
func (p Project) objects() (dir string, cut []string, err error) {
	shallowFile, err := os.ReadFile(p.Repository() + "/shallow")
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return p.Objects(), strings.Fields(string(shallowFile)), err
}

// describeShared adds what makes git name the shared refs and their commits as it does for the user.
func (p Project) describeShared(ctx context.Context, bundle *Bundle, originHead string) {
	if slices.ContainsFunc(bundle.Shared, func(ref runproto.Ref) bool { return ref.Name == originHead }) {
		bundle.OriginHead = originHead
	}
	if slices.ContainsFunc(bundle.Shared, func(ref runproto.Ref) bool { return strings.HasPrefix(ref.Name, "refs/tags/") }) {
		// Git abbreviates by the number of objects, and the guest has fewer.
		if short, err := p.Repo(ctx).Output("rev-parse", "--short", bundle.Head); err == nil {
			bundle.Settings = append(slices.Clip(bundle.Settings), "core.abbrev", strconv.Itoa(len(short)))
		}
	}
}

// choose sets the bundle's shared refs, and the commits at which its history stops: the
// parents of those that are chosen, and those in cut, where the user's own history stops.
func (h history) choose(bundle *Bundle, commits int, refs []sharedRef, cut []string) error {
	newest, err := h.list(commits, bundle.Head)
	if err != nil {
		return err
	}
	maps.Copy(h.parents, newest)
	tooFar := map[string]bool{bundle.Head: false}
	for _, ref := range refs {
		_, done := tooFar[ref.commit]
		_, chosen := h.parents[ref.commit]
		if ref.needed && !done && (ref.Name != "" || !chosen) {
			tooFar[ref.commit] = !h.connect(bundle.Head, ref.commit)
		}
		if ref.Name == "" && !chosen { // git needs the parents of a commit that it is to pick
			own, err := h.list(1, ref.commit)
			if err != nil {
				return err
			}
			maps.Copy(h.parents, own)
		}
	}
	sent := map[string]bool{}
	for id, parents := range h.parents {
		for _, commit := range append(parents, id) {
			sent[commit] = true
		}
	}
	bundle.Shallow, bundle.Shared = nil, nil
	for _, id := range slices.Sorted(maps.Keys(sent)) {
		if _, chosen := h.parents[id]; !chosen || slices.Contains(cut, id) {
			bundle.Shallow = append(bundle.Shallow, id)
		}
	}
	for _, ref := range refs {
		switch {
		case ref.Name == "" || slices.Contains(bundle.Shared, ref.Ref):
		case sent[ref.commit] && (ref.needed || len(bundle.Shared) < maxSharedTags):
			bundle.Shared = append(bundle.Shared, ref.Ref)
		case ref.needed:
			bundle.Warnings = append(bundle.Warnings, fmt.Sprintf("%s is not sent, because it is more than %d commits from HEAD", untrusted.Name(ref.Name), maxDistance))
		}
	}
	return nil
}

// connect adds the commits that git needs to compare head with other, and reports whether
// they were few enough. Those reach back to one commit from which both descend on every
// path. With fewer, git would take some of their common history for that of one side.
func (h history) connect(head, other string) bool {
	listing, err := h.repo.Output("rev-list", "--boundary", fmt.Sprintf("--max-count=%d", maxDistance+1), head+"..."+other)
	var boundary []string
	for _, line := range strings.Fields(listing) {
		if id, isBoundary := strings.CutPrefix(line, "-"); isBoundary {
			boundary = append(boundary, id)
		}
	}
	if err != nil || len(strings.Fields(listing))-len(boundary) > maxDistance {
		return false
	}
	// If that commit is too far away, the merge bases still give the right diff.
	stops := [][]string{boundary}
	if len(boundary) > 1 {
		base, _ := h.repo.Output(append([]string{"merge-base", "--octopus"}, boundary...)...) // there may be none
		stops = [][]string{strings.Fields(base), boundary}
	}
	for _, stop := range stops {
		commits, err := h.list(maxDistance+1, slices.Concat([]string{head, other, "--not"}, stop)...)
		if err == nil && len(commits) <= maxDistance {
			maps.Copy(h.parents, commits)
			return true
		}
	}
	return false
}

// list returns up to limit commits of a range, with their parents.
func (h history) list(limit int, revisions ...string) (map[string][]string, error) {
	commits := map[string][]string{}
	return commits, h.repo.Records(nil, '\n', func(line string) error {
		id, parents, _ := strings.Cut(line, " ")
		commits[id] = strings.Fields(parents)
		return nil
	}, append([]string{"rev-list", "--parents", fmt.Sprintf("--max-count=%d", limit)}, revisions...)...)
}

// packObjects packs into store everything that is reachable from tips in the object folder
// objects, which git only reads. Git reuses existing deltas and computes no new ones. The
// commits at which the history stops are written into shallowDir.
func packObjects(store git.Store, shallowDir, objects string, shallow, tips []string) error {
	if err := git.WriteShallow(shallowDir, shallow); err != nil {
		return err
	}
	return store.With("GIT_SHALLOW_FILE="+filepath.Join(shallowDir, "shallow")).Borrowing(objects).Run(git.Terminated(tips, '\n'), nil, "pack-objects", "--quiet", "--revs", "--non-empty",
		"--window=0", "--delta-base-offset", "--missing=allow-any", filepath.Join(store.PackDir(), "pack"))
}
