package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
)

// Work heads what a guest returns. A pack of the files follows it, then a pack
// of the commits if Head is set. The two are apart so that a commit that git
// rejects does not cost the files. Both hold every object that the parcel did
// not, without deltas, so that each return stands alone.
type Work struct {
	Tree string `json:"tree"`
	// Head is the agent's HEAD, if it has moved.
	Head string `json:"head,omitempty"`
	// LeftOut has some of the paths that do not return: ignored ones, mostly.
	LeftOut exact.List `json:"left_out,omitempty"`
	// Problem says why files past the size limit were left as they were sent.
	Problem string `json:"problem,omitempty"`
}

// Collection describes one look at a guest's workspace.
type Collection struct {
	Manifest Manifest
	Limits   Limits
	// Workspace and Store are what Checkout made. Only Scratch is written to.
	Workspace, Store, Scratch string
	// Final asks for the work even if nothing has changed since the last look.
	Final bool
}

// Collect writes the Work of a workspace to w, or nothing if there is no news.
// The agent controls all that it reads, so it belongs in a sandbox.
func (c Collection) Collect(ctx context.Context, w io.Writer) error {
	dir := filepath.Join(c.Scratch, "git")
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := c.createStore(ctx, dir)
	if err != nil {
		return err
	}
	folder, err := OpenFolder(c.Workspace)
	if err != nil {
		return err
	}
	defer folder.Close()
	found, err := newSurvey(ctx, folder, store, c.Limits)
	if err != nil {
		return err
	}
	defer found.close()

	// What was sent counts as tracked, whatever the agent did to its own index.
	lister := store.InWorkTree(c.Workspace).WithIndex(filepath.Join(c.Store, "index"))
	agent := git.UserAt(ctx, filepath.Join(c.Workspace, ".git"), c.Workspace)
	err = found.addListed(lister, "")
	forced, _ := agent.List(nil, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") // it may have no repository
	for _, name := range forced {
		if err == nil {
			err = found.add(name)
		}
	}
	if errors.Is(err, errTooMany) {
		return found.Check("the result", c.Limits)
	} else if err != nil {
		return err
	}

	var work Work
	if head, _ := agent.Output("rev-parse", "--verify", "HEAD^{commit}"); c.Manifest.Repository && head != c.Manifest.Head && store.Format.IsID(head) {
		work.Head = head
	}
	stamp, stampFile := work.Head+strconv.FormatUint(found.stamps.Sum64(), 16), filepath.Join(c.Scratch, "stamp")
	if last, _ := os.ReadFile(stampFile); !c.Final && string(last) == stamp {
		return nil
	}
	if err := c.snapshot(store, found, &work); err != nil {
		return err
	}
	ignored, _ := lister.List(nil, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
	ignored = slices.DeleteFunc(ignored, func(name string) bool {
		return slices.ContainsFunc(forced, func(kept string) bool { return fsutil.Within(kept, strings.TrimSuffix(name, "/")) })
	})
	work.LeftOut = slices.Concat(found.leftOut, ignored[:min(len(ignored), maxLeftOut)])
	if err := c.send(store, work, w); err != nil {
		return err
	}
	return os.WriteFile(stampFile, []byte(stamp), 0o600)
}

// createStore makes a store for one look, so that a growing file is not kept
// once for every checkpoint.
func (c Collection) createStore(ctx context.Context, dir string) (git.Store, error) {
	store, err := git.CreateStore(ctx, dir, c.Manifest.Format)
	if err != nil {
		return store, err
	}
	store.Repo = store.Borrowing(filepath.Join(c.Store, "objects"))
	return store, errors.Join(WriteShallow(dir, c.Manifest.Shallow),
		os.WriteFile(filepath.Join(dir, "info/exclude"), []byte(c.Manifest.Ignore), 0o600))
}

// snapshot stores the files. If a few large ones break the limit, they stay as
// they were sent, and the rest of the work still returns.
func (c Collection) snapshot(store git.Store, found *survey, work *Work) (err error) {
	omit, size := map[string]bool{}, int64(found.Size)
	refusal := found.Check("the result", c.Limits)
	for _, file := range found.Largest {
		if size > c.Limits.Size {
			omit[file.Path], size = true, size-int64(file.Size)
		}
	}
	if size > c.Limits.Size {
		return refusal
	}
	if work.Tree, err = found.snapshot(store, omit); err != nil || refusal == nil {
		return err
	}
	work.Problem = refusal.Error()
	var kept []git.Entry
	err = store.Walk(c.Manifest.Tree, func(e git.Entry, _ int64) error {
		if omit[e.Path] && e.Mode != git.Folder {
			kept = append(kept, e)
		}
		return nil
	})
	if err == nil {
		work.Tree, err = store.TreeOf(work.Tree, kept)
	}
	return err
}

func (c Collection) send(store git.Store, work Work, w io.Writer) error {
	pack := []string{"pack-objects", "--quiet", "--revs", "--stdout", "--window=0", "--no-reuse-delta"}
	var commits *os.File
	if work.Head != "" {
		// Packed ahead, since the agent's repository may be broken.
		var err error
		if commits, err = os.Create(filepath.Join(store.Dir, "commits")); err != nil {
			return err
		}
		defer commits.Close()
		tips := []string{work.Head, "^" + work.Tree}
		if c.Manifest.Head != "" {
			tips = append(tips, "^"+c.Manifest.Head)
		}
		both := store.Borrowing(filepath.Join(c.Store, "objects"), filepath.Join(c.Workspace, ".git/objects"))
		if both.Run(git.Terminated(tips, '\n'), commits, pack...) != nil {
			commits = nil // the caller reports the pack as missing
		}
	}
	if err := frame.Write(w, work); err != nil {
		return err
	}
	if err := store.Run(git.Terminated([]string{work.Tree, "^" + c.Manifest.Tree}, '\n'), w, pack...); err != nil || commits == nil {
		return err
	}
	_, err := io.Copy(w, io.NewSectionReader(commits, 0, 1<<62))
	return err
}
