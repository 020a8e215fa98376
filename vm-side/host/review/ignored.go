package review

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
)

// maxIgnoreFile limits how much of a .gitignore is read. A larger file is assumed to stop
// ignoring everything.
const maxIgnoreFile = 1 << 20

// repository is the project or an inner repository, with the changed paths that belong to
// it.
type repository struct {
	project.Project
	prefix string
	paths  []string
}

// repositories groups the changes by the innermost repository that holds them.
func (r *reviewer) repositories() []*repository {
	all := []*repository{{Project: r.project}}
	owners := map[string]*repository{}
	for _, c := range r.changes {
		owner := all[0]
		for dir := range fsutil.Parents(c.Path) {
			inner, known := owners[dir]
			if info, _ := r.folder.Lstat(dir + "/.git"); !known && info.Mode != git.Absent {
				if p, err := project.Inner(r.project.Root + "/" + dir); err == nil {
					inner = &repository{Project: p, prefix: dir + "/"}
					all = append(all, inner)
				}
			}
			owners[dir] = inner
			if inner != nil {
				owner = inner
				break
			}
		}
		owner.paths = append(owner.paths, c.Path)
	}
	return all
}

// ignored adds to the map ignored the changed paths that repo ignores and does not track.
func (r *reviewer) ignored(repo *repository, ignored map[string]bool) error {
	changedAt := map[string][]string{}
	for _, changed := range repo.paths {
		name := changed
		for dir := range fsutil.Parents(changed) { // git will not look past a link
			if info, _ := r.folder.Lstat(dir); info.Mode == git.Symlink {
				name = dir
			}
		}
		name = strings.TrimPrefix(name, repo.prefix)
		changedAt[name] = append(changedAt[name], changed)
	}
	lister := repo.Lister(r.ctx, r.store)
	matched, err := lister.Ignored(slices.Collect(maps.Keys(changedAt)))
	if err != nil || len(matched) == 0 {
		return err
	}
	for name := range matched {
		for _, changed := range changedAt[name] {
			ignored[changed] = true
		}
	}
	return lister.Records(nil, 0, func(tracked string) error {
		delete(ignored, repo.prefix+tracked)
		return nil
	}, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
}

// checkUnignored holds a change to a .gitignore that may stop it from ignoring
// files that exist. The next run would be sent them, and git add would take them.
func (r *reviewer) checkUnignored() error {
	ignored := sync.OnceValues(func() ([]string, error) { return r.project.Ignored(r.ctx, r.store) })
	for _, c := range r.changes {
		if path.Base(c.Path) != ".gitignore" {
			continue
		}
		before, err := r.patterns(c.Old())
		if err != nil {
			return err
		}
		after, err := r.patterns(c.New())
		if err != nil {
			return err
		}
		if onlyAdds(before, after) {
			continue
		}
		covered, err := ignored()
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(covered, func(name string) bool { return fsutil.Within("/"+name, path.Dir("/"+c.Path)) }); i >= 0 {
			r.add(c.Path, Held, "it may stop ignoring files that were kept from the agent, such as "+untrusted.Name(covered[i]))
		}
	}
	return nil
}

func (r *reviewer) patterns(e git.Entry) (patterns []string, err error) {
	if !e.Mode.Regular() {
		return nil, nil
	}
	err = r.store.Blobs([]string{e.ID}, func(_ int, content io.Reader) error {
		untrustedText, err := io.ReadAll(io.LimitReader(content, maxIgnoreFile))
		patterns = strings.Split(strings.ReplaceAll(string(untrustedText), "\r\n", "\n"), "\n")
		if len(untrustedText) == maxIgnoreFile {
			patterns = []string{"!" + e.ID}
		}
		return err
	})
	return slices.DeleteFunc(patterns, func(p string) bool { return p == "" || p[0] == '#' }), err
}

// onlyAdds reports whether after is before, in order, with more things to ignore.
func onlyAdds(before, after []string) bool {
	for _, pattern := range after {
		switch {
		case len(before) > 0 && before[0] == pattern:
			before = before[1:]
		case strings.HasPrefix(strings.TrimPrefix(pattern, "\ufeff"), "!"):
			return false
		}
	}
	return len(before) == 0
}
