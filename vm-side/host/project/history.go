package project

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// historyCommits is how many commits are sent: enough to make git log useful, and few
// enough to send quickly.
const historyCommits = 50

// packHistory adds the recent history of HEAD to the bundle. If that history is
// incomplete, as in a partial clone, or exceeds the size limit, it adds only HEAD.
func (p Project) packHistory(ctx context.Context, bundle *Bundle, limits runproto.Limits) error {
	if bundle.Head == "" {
		return nil
	}
	objects, err := p.GitPath(ctx, "objects")
	if err != nil {
		return err
	}
	cut, err := os.ReadFile(filepath.Join(filepath.Dir(objects), "shallow"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	bundle.Shallow, err = boundary(bundle.Store, objects, bundle.Head, strings.Fields(string(cut)))
	if err == nil {
		err = packObjects(bundle.Store, objects, bundle.Shallow, []string{bundle.Head})
	}
	if err == nil && bundle.Size() <= limits.Size {
		return nil
	}
	if err := errors.Join(ctx.Err(), os.RemoveAll(bundle.Store.PackDir()), os.Mkdir(bundle.Store.PackDir(), 0o777)); err != nil {
		return err
	}
	bundle.Shallow = []string{bundle.Head}
	return packObjects(bundle.Store, objects, bundle.Shallow, []string{bundle.Head})
}

// boundary returns the commits at which the history that we send stops: the
// parents of the newest commits, and those where the user's own history stops.
func boundary(store git.Store, objects, head string, cut []string) ([]string, error) {
	if err := git.WriteShallow(store.Dir, cut); err != nil {
		return nil, err
	}
	listing, err := store.Borrowing(objects).Output("rev-list", "--parents", fmt.Sprintf("--max-count=%d", historyCommits), head)
	if err != nil {
		return nil, err
	}
	newest := map[string]bool{}
	for line := range strings.Lines(listing) {
		newest[strings.Fields(line)[0]] = true
	}
	shallow := slices.DeleteFunc(strings.Fields(listing), func(id string) bool { return newest[id] && !slices.Contains(cut, id) })
	slices.Sort(shallow)
	return slices.Compact(shallow), nil
}

// packObjects packs into store everything that is reachable from tips in the object folder
// objects, which git only reads. Git reuses existing deltas and computes no new ones.
func packObjects(store git.Store, objects string, shallow, tips []string) error {
	if err := git.WriteShallow(store.Dir, shallow); err != nil {
		return err
	}
	return store.Borrowing(objects).Run(git.Terminated(tips, '\n'), nil, "pack-objects", "--quiet", "--revs",
		"--window=0", "--delta-base-offset", "--missing=allow-any", filepath.Join(store.PackDir(), "pack"))
}
