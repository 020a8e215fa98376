package worktree

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/sandbox"
)

// files are those that a snapshot is to read.
type files struct {
	*snapshot.Listing
	// omit has the files that stay as they were sent, and problem says why.
	omit    map[string]bool
	problem string
	// quick is set if the Listing lacks the files that are as they were sent. Then touched
	// has the other sent files, which may have been deleted.
	quick   bool
	touched []string
	// isOverlay is set if all changes are known to lie in the sent files edited, or else in places.
	isOverlay      bool
	edited, places []string
}

// needsGit is false if no file can be new.
func (f files) needsGit() bool { return !f.isOverlay || len(f.places) > 0 }

// list lists the files to return. If they exceed the limits, it leaves out the largest
// files, then the new folders, then all new files, so that the rest can still be returned.
func (c Collection) list(ctx context.Context, folder *snapshot.Folder, store git.Store, agent git.Repo) (files, error) {
	// What was sent counts as tracked, whatever the agent did to its own index.
	lister := store.InWorkTree(c.Workspace).WithIndex(filepath.Join(c.Store, "index"))
	borrowed := newFolderSet(c.Borrowed)
	f, limits := files{quick: c.Quick}, c.Limits
	if c.Overlay != nil {
		f.edited, f.places, f.isOverlay = c.places(store)
		f.quick = f.quick || f.isOverlay
	}
	if f.isOverlay { // near the limits, all files are counted
		limits = runproto.Limits{Files: limits.Files - c.Overlay.Base.Files, Size: limits.Size - c.Overlay.Base.Size}
	}
	places, needsGit := f.places, f.needsGit()
	list := func(repo git.Repo, options ...string) ([]string, error) {
		return literally(repo).List(nil, slices.Concat([]string{"ls-files", "-z"}, options, []string{"--"}, places)...)
	}
	sentThere := sync.OnceValues(func() ([]string, error) { return list(lister) })
	addsNothing := func() bool { // which is quicker to learn than what is ignored
		agents, _ := list(agent)
		sent, _ := sentThere() // fill reports the error
		return slices.Equal(agents, sent)
	}
	forced := sync.OnceValue(func() (names []string) {
		if needsGit && (places == nil || !addsNothing()) {
			names, _ = list(agent, "--cached", "--ignored", "--exclude-standard") // it may have no repository
		}
		if needsGit {
			names = append(names, c.forcedInSubmodules(ctx, lister, places)...)
		}
		tracked, _ := os.ReadFile(filepath.Join(c.Store, trackedName)) // only a sync writes it
		names = append(names, strings.FieldsFunc(string(tracked), isNUL)...)
		return slices.DeleteFunc(names, borrowed.holds)
	})
	go forced()
	isSkipped := func(name string) bool { return borrowed.holds(name) || !c.Final && sandbox.IsSpare(name) }
	for scope := snapshot.Everything; scope <= snapshot.NothingNew; {
		var err error
		f.Listing, err = snapshot.NewListing(folder, store, c.Limits, func(root string) (git.Repo, bool) {
			return git.UserAt(ctx, root+"/.git", root), true // we are in a sandbox
		})
		if err != nil {
			return f, err
		}
		f.Scope, f.OnlyUntracked, f.SkipUntracked, f.Within = scope, f.quick, isSkipped, f.places
		if c.Final {
			f.OnIgnored = f.LeaveOut
		}
		err = c.fill(&f, literally(lister), sentThere, forced)
		if err != nil && !errors.Is(err, snapshot.ErrTooMany) {
			f.Close()
			return f, err
		}
		refusal := f.Check("the result", limits)
		if refusal != nil && f.quick {
			f.Close()
			f, limits = files{}, c.Limits
			continue
		}
		if refusal != nil && f.problem == "" {
			f.problem = refusal.Error()
		}
		size := int64(f.Size)
		f.omit = map[string]bool{}
		for _, file := range f.Largest {
			if size > c.Limits.Size {
				f.omit[file.Path], size = true, size-int64(file.Size)
			}
		}
		if err == nil && size <= c.Limits.Size {
			return f, nil
		}
		f.Close()
		scope++
	}
	return f, errors.New(f.problem)
}

// forcedInSubmodules returns the ignored files at places that a submodule of the agent's tracks. Nil places are all.
func (c Collection) forcedInSubmodules(ctx context.Context, lister git.Repo, places []string) []string {
	isAtAPlace := func(name string) bool {
		return places == nil || slices.ContainsFunc(places, func(place string) bool { return fsutil.Overlap(name, place) })
	}
	var tracked []string
	for _, submodule := range c.Manifest.Submodules {
		if dir, root := string(submodule.Path), filepath.Join(c.Workspace, string(submodule.Path)); isAtAPlace(dir) {
			names, _ := git.UserAt(ctx, root+"/.git", root).List(nil, "ls-files", "-z") // it may have no repository
			for _, name := range names {
				tracked = append(tracked, dir+"/"+name)
			}
		}
	}
	ignored, _ := lister.Ignored(slices.DeleteFunc(tracked, func(name string) bool { return !isAtAPlace(name) })) // those that stay out are named
	return slices.Sorted(maps.Keys(ignored))
}

// fill adds what lister lists, and the ignored files that the agent has added to its index.
func (c Collection) fill(f *files, lister git.Repo, sentThere func() ([]string, error), forced func() []string) error {
	var group errgroup.Group
	if f.quick && f.needsGit() {
		group.Go(func() (err error) {
			if f.isOverlay {
				f.touched, err = sentThere()
				return err
			}
			c.refreshIndex(lister)
			f.touched, err = lister.List(nil, "diff-files", "-z", "--name-only")
			return err
		})
	}
	var err error
	if f.needsGit() {
		err = f.AddListed(lister, "")
	}
	if err := errors.Join(err, group.Wait()); err != nil || f.Scope != snapshot.Everything {
		return err
	}
	f.touched = slices.Concat(f.touched, f.edited)
	for _, name := range slices.Concat(f.touched, forced()) {
		f.LeftOut = slices.DeleteFunc(f.LeftOut, func(left string) bool { return fsutil.Within(name, strings.TrimSuffix(left, "/")) })
		if err := f.Add(name); err != nil {
			return err
		}
	}
	return nil
}

// refreshedMark exists once the store's index has been refreshed.
func (c Collection) refreshedMark() string { return filepath.Join(c.Scratch, "refreshed") }

// refreshIndex writes the store's index again, once. Until then git reads every file that
// was written in the same second as the index, because their time stamps prove nothing.
func (c Collection) refreshIndex(lister git.Repo) {
	info, err := os.Stat(filepath.Join(c.Store, "index"))
	if err != nil || time.Since(info.ModTime()) < time.Second || fsutil.Exists(c.refreshedMark()) {
		return
	}
	if lister.Run(nil, nil, "update-index", "-q", "--refresh", "--force-write-index") == nil {
		_ = fsutil.Touch(c.refreshedMark()) // without it, the next snapshot refreshes again
	}
}

// isPersonal reports whether name holds nothing but our links to the user's own files for the agent.
func (c Collection) isPersonal(name string) (found bool) {
	err := filepath.WalkDir(filepath.Join(c.Workspace, name), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if target, _ := os.Readlink(path); !strings.Contains(target, "/"+runproto.PersonalFolder+"/") {
			return fs.ErrExist
		}
		found = true
		return nil
	})
	return found && err == nil
}

// isNUL splits the lists of paths that are kept in a store.
func isNUL(r rune) bool { return r == 0 }
