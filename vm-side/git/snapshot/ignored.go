package snapshot

import (
	"fmt"
	"path"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
)

// Ignored returns the topmost paths that a Listing of repo would leave out as ignored, in any of the
// folder's repositories. That of a folder ends in a slash. Without a bare store, it skips those that are listed as plain files.
func Ignored(folder *Folder, repo git.Repo, bare git.Store, openInner func(root string) (git.Repo, bool)) (names []string, _ error) {
	l := Listing{
		openInner: openInner, Folder: folder, bare: bare,
		around: map[string]git.Repo{}, outer: map[string]bool{}, OnIgnored: func(name string) { names = append(names, name) },
	}
	err := l.AddListed(repo, "")
	return names, err
}

// withoutIgnored takes the untracked paths of the repository at prefix out of names if a repository around it ignores them.
func (l *Listing) withoutIgnored(prefix string, names []string, isUntracked map[string]bool) ([]string, error) {
	isIgnored := func(name string) bool {
		return slices.ContainsFunc(slices.Collect(fsutil.SelfAndParents(name)), func(other string) bool { return l.outer[other] })
	}
	var asked []string
	for _, name := range names {
		if !isUntracked[name] || isIgnored(name) {
			continue
		}
		for _, other := range slices.Backward(slices.Collect(fsutil.SelfAndParents(name))) {
			if _, isKnown := l.outer[other]; !isKnown && len(other) >= len(prefix) {
				asked, l.outer[other] = append(asked, other), false
			}
		}
	}
	for outer, repo := range l.around {
		below := make([]string, len(asked))
		for i, name := range asked {
			below[i] = name[len(outer):]
		}
		ignored, err := repo.Ignored(below)
		if err != nil {
			return nil, fmt.Errorf("cannot tell what is ignored: %v", err) //nolint:errorlint // the inner repository is not at fault
		}
		for name := range ignored {
			l.outer[outer+name] = true
		}
	}
	for _, name := range asked {
		if l.outer[name] && l.OnIgnored != nil && !isIgnored(path.Dir(name)) {
			info, _ := l.Folder.Lstat(name) // one that has gone counts as a file
			l.OnIgnored(name + map[git.Mode]string{git.Folder: "/"}[info.Mode])
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return isUntracked[name] && isIgnored(name) }), nil
}
