// Package quarantine is the only way for a guest's work to reach the host. It checks the
// size of each pack as it arrives, runs git on the pack in a sandbox that can write to one
// folder, and then checks the paths and counts in the result.
package quarantine

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/notes"
	"qubicle/vm-side/git/snapshot"
)

const (
	// maxHeader is large enough for a runproto.Work with the notes on a large merge.
	maxHeader = 16 << 20
	// maxCommits is far above what one run makes.
	maxCommits = 10_000
	maxLeftOut = 40
	maxLink    = 4095
	// checkTimeout ends a check that crafted objects have made slow.
	checkTimeout = 5 * time.Minute
	// Git takes about 400 bytes for a change with a path of the usual length.
	checkMemory, memoryPerChange = 128 << 20, 1 << 10
)

// strictButForHeld turns off git's checks of .gitmodules and .gitattributes, because
// review holds changes to both. Otherwise one unusual line in them, even one that the user
// wrote, would make the host reject the whole result.
const strictButForHeld = "--strict=gitmodulesName=ignore,gitmodulesPath=ignore,gitmodulesUpdate=ignore,gitmodulesUrl=ignore," +
	"gitmodulesLarge=ignore,gitattributesLineLength=ignore,gitattributesLarge=ignore,gitattributesBlob=ignore"

// Work is a guest's work that has passed the checks of Receive.
type Work struct {
	Tree string `json:"tree"`
	// Sync is the number of the last sync, if any.
	Sync int `json:"sync,omitempty"`
	// Head is the agent's HEAD if that is not the user's, and Commits counts the new commits.
	Head    string `json:"head,omitempty"`
	Commits int    `json:"commits,omitempty"`
	// Stopped is the guest's claim. Merging is the commit of the user's that a stopped merge is to add.
	Stopped bool   `json:"stopped,omitempty"`
	Merging string `json:"merging,omitempty"`
	// Notes is stored in a file of its own, since it can be large.
	Notes *runproto.Stopped `json:"-"`
	// Branch is the one that the agent ended on.
	Branch string `json:"branch,omitempty"`
	// Refs are the agent's other branches, its tags and its stash.
	Refs []runproto.Ref `json:"refs,omitempty"`
	// NoBranch explains why the agent's commits cannot become a branch.
	NoBranch string `json:"no_branch,omitempty"`
	// LeftOut and Problem are the guest's own claims, escaped.
	LeftOut []string `json:"left_out,omitempty"`
	Problem string   `json:"problem,omitempty"`
}

// Receiver checks a guest's work and writes it to Store, which has Sent as an alternate
// object store.
type Receiver struct {
	Store, Sent git.Store
	// Users has the user's side as it was first sent, and then as of each sync.
	Users []runproto.Manifest
	// Start is the guest's first HEAD, which is not the user's if the run continues one that made commits.
	Start  string
	Limits runproto.Limits

	// Borrowed has the object folders that Sent names as its own alternates, directly or not.
	Borrowed []string
	Ahead
}

// Ahead says what to begin while the guest is still packing its work.
type Ahead struct {
	// ExpectsChanges begins at once. Otherwise the guest must first claim to have changed files.
	ExpectsChanges bool
	// Begin, if set, is called then.
	Begin func()
}

// Receive reads the stream that worktree.Collection writes in the guest. After an error,
// the caller must discard Store.
func (r Receiver) Receive(ctx context.Context, untrustedStream io.Reader) (Work, error) {
	untrustedPacks := bufio.NewReaderSize(untrustedStream, 64<<10)
	files := r.newIndexer(ctx, strictButForHeld)
	defer files.close()
	begin := sync.OnceFunc(func() {
		if r.Begin != nil {
			r.Begin()
		}
		files.start()
	})
	if r.ExpectsChanges {
		begin()
	}
	var untrustedWork runproto.Work
	if err := frame.Read(untrustedPacks, maxHeader, &untrustedWork); err != nil {
		return Work{}, err
	}
	isID := r.Store.Format.IsID
	if !isID(untrustedWork.Tree) || !isID(cmp.Or(untrustedWork.Head, untrustedWork.Tree)) {
		return Work{}, errors.New("it names its tree or commit by something that is no object name")
	}
	if untrustedWork.Sync < 0 || untrustedWork.Sync >= len(r.Users) {
		return Work{}, errors.New("it is based on a sync that was never sent")
	}
	users := r.Users[untrustedWork.Sync]
	if untrustedWork.Tree != users.Tree {
		begin()
	}
	if err := files.add(untrustedPacks); err != nil {
		return Work{}, err
	}
	if err := r.checkTree(ctx, users.Tree, untrustedWork.Tree); err != nil {
		return Work{}, err
	}

	work := Work{Tree: untrustedWork.Tree, Sync: untrustedWork.Sync, Stopped: untrustedWork.Stopped, Problem: untrusted.Text(untrusted.Clip(untrustedWork.Problem, 2000))}
	for _, untrustedName := range untrustedWork.LeftOut[:min(len(untrustedWork.LeftOut), maxLeftOut)] {
		work.LeftOut = append(work.LeftOut, untrusted.Name(untrusted.Clip(untrustedName, 200)))
	}
	if users.AllowsRef(untrustedWork.Branch) && strings.HasPrefix(untrustedWork.Branch, "refs/heads/") {
		work.Branch = untrustedWork.Branch
	}
	if slices.Contains(users.Commits(), untrustedWork.Merging) {
		work.Merging = untrustedWork.Merging
	}
	var err error
	if untrustedWork.HasCommits() {
		err = r.newIndexer(ctx, "--strict").add(untrustedPacks)
	}
	if err == nil && (untrustedWork.HasCommits() || r.Start != users.Head) {
		err = r.checkCommits(ctx, users, cmp.Or(untrustedWork.Head, r.Start), untrustedWork.Refs, &work)
	}
	switch {
	case IsStorageFault(err):
		return Work{}, err
	case err != nil:
		work.NoBranch = "the agent's commits were refused: " + untrusted.Line(untrusted.Clip(err.Error(), 500))
	case untrustedWork.Notes != nil && notes.Check(r.Store, untrustedWork.Notes):
		work.Notes = untrustedWork.Notes
	}
	return work, nil
}

// limited returns the store under the time limit of a check.
func (r Receiver) limited(ctx context.Context) (git.Store, context.CancelFunc) {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, errors.New("checking it takes too long"))
	return git.OpenStore(ctx, r.Store.Dir, r.Store.Format), cancel
}

var errTooManyChanges = errors.New("more files are changed than max_files allows")

// maxChanges is enough to replace every file of a project of the largest size.
func (r Receiver) maxChanges() int { return 2*r.Limits.Files + maxCommits }

// compare calls diff with a git that has room for a number of changes, and some to spare. Git holds a whole comparison
// before it prints the first change, so counting its output would come too late.
func compare(store git.Store, room int, diff func(git.Repo) error) error {
	err := diff(store.WithMemory(checkMemory + memoryPerChange*uint64(room)))
	if git.OutOfMemory(err) {
		return errTooManyChanges
	}
	return err
}

func expectKind(store git.Store, untrustedID, kind string) error {
	if got, err := store.Output("cat-file", "-t", untrustedID); err != nil || got != kind {
		return fmt.Errorf("its %s is missing", kind)
	}
	return nil
}

// checkTree checks the entries that differ from the tree that was sent, and then the size of the whole if that has grown.
func (r Receiver) checkTree(ctx context.Context, sent, untrustedTree string) error {
	if untrustedTree == sent {
		return nil
	}
	store, cancel := r.limited(ctx)
	defer cancel()
	var checking errgroup.Group
	checking.Go(func() error { return expectKind(store, untrustedTree, "tree") })
	// A huge tree is refused by its count, so until then a comparison gets little memory.
	hasGrown, err := r.checkChanged(store, sent, untrustedTree, 0)
	if kindErr := checking.Wait(); kindErr != nil || err == nil && !hasGrown {
		return kindErr
	} else if err := r.count(store, untrustedTree); err != nil {
		return err
	}
	if errors.Is(err, errTooManyChanges) {
		_, err = r.checkChanged(store, sent, untrustedTree, r.maxChanges())
	}
	return err
}

// count stops at the first entry past a limit: a few small objects can describe billions of files.
func (r Receiver) count(store git.Store, untrustedTree string) error {
	files, folders := 0, 0
	return store.Records(nil, 0, func(record string) error {
		count, kind := &files, "files"
		if strings.HasPrefix(record, string(git.Folder)) {
			count, kind = &folders, "folders"
		}
		*count++
		if _, untrustedPath, _ := strings.Cut(record, "\t"); len(untrustedPath) > maxLink {
			return forbidden(untrustedPath)
		} else if *count > r.Limits.Files {
			return failure.Hint(fmt.Errorf("it has more than %d %s", r.Limits.Files, kind), "raise max_files in the profile")
		}
		return nil
	}, "ls-tree", "-r", "-t", "-z", untrustedTree)
}

// checkChanged also reports whether the tree has a path that sent lacks.
func (r Receiver) checkChanged(store git.Store, sent, untrustedTree string, room int) (hasGrown bool, _ error) {
	var changes []git.Change
	err := compare(store, room, func(repo git.Repo) (err error) {
		changes, err = repo.ChangesWithFolders(sent, untrustedTree, checkPath)
		return err
	})
	if err != nil {
		return false, err
	}
	var changed []git.Entry
	var ids []string
	for _, c := range changes {
		hasGrown = hasGrown || c.OldMode == git.Absent
		if err := checkPath(c); err != nil { // the changes may have been remembered, and so not checked
			return false, err
		} else if c.NewMode != git.Absent && c.NewMode != git.Folder {
			changed, ids = append(changed, c.New()), append(ids, c.NewID)
		}
	}
	sizes, err := store.Sizes(ids)
	if err != nil {
		return false, err
	}
	var tally snapshot.Tally
	for _, e := range changed {
		size, found := sizes[e.ID]
		if !found {
			return false, fmt.Errorf("the content of %.200q is %w", e.Path, git.ErrMissing)
		} else if e.Mode == git.Symlink && (size == 0 || size > maxLink) {
			return false, fmt.Errorf("the link %s has a target of %d bytes", untrusted.Name(e.Path), size)
		}
		tally.Add(e.Path, size)
	}
	return hasGrown, tally.Check("it", r.Limits)
}

func checkPath(untrustedChange git.Change) error {
	if c := untrustedChange; c.NewMode != git.Absent && (!git.SafePath(c.Path, c.NewMode) || c.NewMode == git.Submodule) {
		return forbidden(c.Path)
	}
	return nil
}

func forbidden(untrustedPath string) error {
	return fmt.Errorf("it holds the forbidden path %s", untrusted.Name(untrusted.Clip(untrustedPath, 200)))
}
