package review

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
)

// startDepth is how many levels of an ignored or linked held folder are read. That reaches
// .husky/_/h, and stays out of the checkouts and caches that agents keep in such folders.
const startDepth = 2

// Places has the paths that are held whatever is written there: the held names, the files to
// which a project's configuration and links refer, and all that any of these call.
type Places struct {
	references References
	calls      *calls
}

// FindPlaces returns the places of proj that lie under root, which is empty for all of
// them. lister is the project's Lister.
func FindPlaces(ctx context.Context, proj project.Project, lister git.Repo, root string) (Places, error) {
	references, err := FindReferences(ctx, proj, root)
	if err != nil {
		return Places{}, err
	}
	configured, err := proj.Settings(ctx)
	if err != nil {
		return Places{}, err
	}
	calls := newCalls(proj.Root)
	for _, s := range configured {
		from := caller{dir: proj.Root, origin: "your git setting " + untrusted.Name(s.Key), kind: shellScript}
		if !strings.Contains(s.Value, " ") { // a lone word, such as "main", is no file
			from.kind = settings
		}
		calls.scan(from, s.Value)
	}
	for _, hook := range references.hooks {
		calls.start(hook, 1)
	}
	held, err := listHeld(lister)
	if err != nil {
		return Places{}, err
	}
	for _, name := range held {
		path := filepath.Join(proj.Root, name)
		if _, err := os.Readlink(path); err == nil {
			references.Add(path, HeldName(name))
		}
		calls.start(path, startDepth)
	}
	calls.follow()
	return Places{references, calls}, nil
}

// LookAhead does the part of a review that needs no change and grows with the project. A review in the same git.Glance takes that over.
func LookAhead(ctx context.Context, proj project.Project) {
	if proj.GitDir == "" {
		return
	} else if _, err := proj.Settings(ctx); err == nil { // the review reports any error
		_, _ = listHeld(proj.Repo(ctx))
	}
}

// listHeld returns the paths with held names. It does not enter the folders that git ignores.
func listHeld(lister git.Repo) ([]string, error) {
	return lister.Recall("held names", func() ([]string, error) { return searchHeld(lister) })
}

func searchHeld(lister git.Repo) ([]string, error) {
	var held [3][]string
	collect := func(i int) func(string) error {
		return func(name string) error {
			if HeldName(name) != "" {
				held[i] = append(held[i], name)
			}
			return nil
		}
	}
	var listing errgroup.Group
	index := lister.IndexVersion()
	listing.Go(func() error { return lister.Untracked(collect(0)) })
	listing.Go(func() error { return lister.Untracked(collect(1), "--ignored", "--directory") })
	err := errors.Join(lister.Records(nil, 0, collect(2), "ls-files", "-z"), listing.Wait())
	if err == nil && lister.IndexVersion() != index { // a file that the user has just added could be in no list
		err = lister.Records(nil, 0, collect(2), "ls-files", "-z")
	}
	return slices.Concat(held[:]...), err
}

// Reason returns why it is held to add or remove an entry of this mode at name, which is
// relative to the root. It returns "" if that is not held.
func (p Places) Reason(name string, mode git.Mode) string {
	path := p.references.root + "/" + name
	// The folders above the project do not count: it may itself lie in an agent's folder.
	return cmp.Or(p.references.Reason(name), HeldName(strings.TrimPrefix(path, cmp.Or(p.references.root, p.calls.root)+"/")), p.calls.reason(path, mode))
}
