package copying

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox/scratch"
)

// Destination is a new name to which qubicle cp may copy.
type Destination struct {
	// path has no links in it, and typed may have. Both are absolute.
	path, typed string
	// root is the top folder of the run's project.
	root   string
	places []review.Places
}

// FindDestination refuses a name that is taken, or at which a new file would be run unasked.
func FindDestination(ctx context.Context, typed, projectRoot string) (d Destination, err error) {
	d.root = projectRoot
	d.typed, err = filepath.Abs(typed)
	if err != nil {
		return d, err
	}
	if fsutil.Exists(d.typed) {
		return d, failure.Hint(fmt.Errorf("%s exists, and cp neither overwrites nor merges", untrusted.Name(typed)),
			"give the new file or folder its own name, such as %s", untrusted.Shell(filepath.Join(typed, "NAME")))
	}
	d.path = fsutil.Real(d.typed)
	parent := filepath.Dir(d.path)
	if info, err := os.Stat(parent); err != nil || !info.IsDir() {
		return d, failure.Hint(fmt.Errorf("there is no folder %s", untrusted.Name(filepath.Dir(typed))), "create it first")
	}
	reason := "it is part of a git repository"
	if git.SafePath(d.path[1:], git.File) && !inBareRepository(d.path) {
		d.places, err = findPlaces(ctx, projectRoot, parent)
		if err != nil {
			return d, err
		}
		reason = cmp.Or(d.reason(".", git.Folder), loadedUnasked(d.path))
	}
	if reason != "" {
		return d, failure.Hint(fmt.Errorf("%s is a held name: %s", untrusted.Name(typed), reason), "copy it under another name, read it, and then rename it")
	}
	return d, nil
}

// reason returns why apply would hold a new entry at name, below the destination, or "".
func (d Destination) reason(name string, mode git.Mode) (reason string) {
	for _, places := range d.places {
		reason = cmp.Or(reason, places.Reason(filepath.Join(d.path, name)[1:], mode))
	}
	if reason == "" && d.typed != d.path { // a link with a held name may lead there
		reason = review.HeldName(strings.TrimPrefix(filepath.Join(d.typed, name), d.root+"/"))
	}
	return reason
}

// loadedUnasked returns why programs would load a file at path, or "". Apply holds every ignored
// path, but cp exists to bring build output and reports, which are ignored too.
func loadedUnasked(path string) string {
	if name := filepath.Base(path); name == ".env" || strings.HasPrefix(name, ".env.") {
		return "programs take their variables from it"
	}
	for dir := range fsutil.SelfAndParents(path) {
		if slices.Contains([]string{"node_modules", "site-packages", "__pycache__"}, filepath.Base(dir)) || private.IsVirtualenv(dir) {
			return "programs load their dependencies from there"
		}
	}
	return ""
}

// inBareRepository reports whether a folder above path is a bare repository once path exists.
func inBareRepository(path string) bool {
	for dir := range fsutil.Parents(path[1:]) {
		if git.LooksBare(func(part string) bool {
			entry := filepath.Join("/", dir, part)
			return entry == path || fsutil.Exists(entry)
		}) {
			return true
		}
	}
	return false
}

// findPlaces returns the held places of the run's project, and of another repository around dir.
func findPlaces(ctx context.Context, projectRoot, dir string) (all []review.Places, err error) {
	own, err := project.At(ctx, projectRoot)
	if err != nil {
		return nil, err
	}
	around, err := project.Find(ctx, dir)
	if err != nil {
		return nil, err
	}
	projects := []project.Project{own}
	if around.GitDir != "" && around.Root != own.Root {
		projects = append(projects, around)
	}
	folder, err := scratch.New()
	if err != nil {
		return nil, err
	}
	defer folder.Remove()
	empty, err := git.CreateStore(ctx, folder.Path("."), git.SHA1)
	if err != nil {
		return nil, err
	}
	for _, p := range projects {
		places, err := review.FindPlaces(ctx, p, p.Lister(git.Glance(ctx), empty), "")
		if err != nil {
			return nil, err
		}
		all = append(all, places)
	}
	return all, nil
}
