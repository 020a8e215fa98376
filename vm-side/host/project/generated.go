package project

import (
	"context"
	"path"
	"path/filepath"
	"strings"

	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/private"
)

// IgnoredSources returns the ignored files that lie beside a tracked file of their kind. A build or an
// installation makes such files, as it does a version.py, and the code beside them may need them.
// They can also be the user's local settings, so nothing sends them unasked.
func (p Project) IgnoredSources(ctx context.Context) (names []string, err error) {
	if p.GitDir == "" {
		return nil, nil
	}
	folder, err := snapshot.OpenFolder(p.Root)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	kind := func(name string) string { return path.Dir(name) + "/" + path.Ext(name) }
	repo, tracked := p.Repo(ctx), map[string]bool{}
	if err := repo.Records(nil, 0, func(name string) error { tracked[kind(name)] = true; return nil }, "ls-files", "-z"); err != nil {
		return nil, err
	}
	err = p.eachIgnored(ctx, git.Store{}, func(name string, _ bool) {
		if !tracked[kind(name)] || path.Ext(name) == "" || strings.HasPrefix(path.Base(name), ".") {
			return
		}
		if info, _ := folder.Lstat(name); info.Mode.Regular() && !private.IsFile(filepath.Join(p.Root, name)) {
			names = append(names, name)
		}
	})
	return names, err
}
