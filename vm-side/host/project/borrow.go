package project

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// FindBorrowed returns the ignored folders that the profile's borrow matches, and a notice
// for each match that cannot be borrowed. It may create the folder scratch.
func (p Project) FindBorrowed(ctx context.Context, scratch string, profile config.Profile) (borrow runproto.Borrow, notices []string, err error) {
	named := slices.DeleteFunc(config.Strings(profile.NamedBorrow()), func(entry string) bool { return strings.HasPrefix(entry, "~/") })
	defaults := config.Strings(profile.DefaultBorrow())
	if len(named)+len(defaults) == 0 {
		return borrow, nil, nil
	}
	var store git.Store
	if p.GitDir == "" {
		store, err = git.CreateStore(ctx, scratch, git.SHA1)
		if err != nil {
			return borrow, nil, err
		}
	}
	folder, err := snapshot.OpenFolder(p.Root)
	if err != nil {
		return borrow, nil, err
	}
	defer folder.Close()

	// isNamed has every match, and whether the user has asked for it. A pattern with a slash
	// may match inside an ignored folder, which git does not list.
	isNamed := map[string]bool{}
	byPath := p.included(slices.DeleteFunc(slices.Clone(named), func(entry string) bool { return !strings.Contains(entry, "/") }))
	err = p.eachIgnored(ctx, store, func(name string, isFolder bool) {
		for _, match := range byPath {
			if fsutil.Within(match, name) {
				isNamed[match] = true
			}
		}
		if matchesName(named, name) {
			isNamed[name] = true
		} else if _, found := isNamed[name]; !found && (matchesName(defaults, name) || len(defaults) > 0 && (config.IsYarnState(name) || isFolder && isVirtualenv(folder, name))) {
			isNamed[name] = false
		}
	})
	// What include names is sent like any file, and we keep other projects in our own folders.
	others := p.included(config.Strings(profile.Include))
	for _, dir := range []string{xdg.State(), xdg.Cache(), scratch} {
		if name, inside := strings.CutPrefix(fsutil.Real(dir), p.Root+"/"); inside {
			others = append(others, name)
		}
	}
	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(isNamed)) { // a folder sorts before what it holds
		switch info, _ := folder.Lstat(name); {
		case slices.ContainsFunc(others, func(other string) bool { return other == "." || fsutil.Overlap(name, other) }):
		case slices.ContainsFunc(slices.Collect(fsutil.Parents(name)), func(parent string) bool { return taken[parent] }):
			if slices.Contains(named, name) { // and not only matched by a pattern
				borrow.Files = append(borrow.Files, name)
			}
		case info.Mode == git.Folder && isNamed[name]:
			borrow.Named, taken[name] = append(borrow.Named, name), true
		case info.Mode == git.Folder, info.Mode.Regular() && config.IsYarnState(name):
			borrow.Default, taken[name] = append(borrow.Default, name), true
		case info.Mode.Regular() && isNamed[name]:
			notices = append(notices, fmt.Sprintf("%s is not borrowed, because it is no folder; include can send it", untrusted.Name(name)))
		case !info.Mode.Regular():
			notices = append(notices, fmt.Sprintf("%s is not borrowed, because a link is never followed", untrusted.Name(name)))
		}
	}
	return borrow, notices, err
}

func matchesName(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, path.Base(name)) // the configuration has checked it
		return matches
	})
}

func isVirtualenv(folder *snapshot.Folder, name string) bool {
	info, err := folder.Lstat(name + "/pyvenv.cfg")
	return err == nil && info.Mode.Regular()
}

// eachIgnored calls each for the topmost ignored paths of the project, and of the repositories in it.
func (p Project) eachIgnored(ctx context.Context, store git.Store, each func(name string, isFolder bool)) error {
	found := func(record string) error {
		each(strings.CutSuffix(record, "/"))
		return nil
	}
	lister, hasInner := p.Lister(ctx, store), fsutil.Exists(p.Root+"/.gitmodules")
	err := lister.Untracked(func(name string) error {
		hasInner = hasInner || strings.HasSuffix(name, "/")
		return nil
	})
	if err != nil {
		return err
	} else if !hasInner { // which needs no list of the tracked files
		return lister.Untracked(found, "--ignored", "--directory")
	}
	names, err := p.Ignored(ctx, store)
	for _, name := range names {
		_ = found(name)
	}
	return err
}

// Select stores a tree of only the bundle's files that patterns match, as those of include
// do. It returns that tree and the number of its files.
func (b *Bundle) Select(patterns []string) (tree string, count int, err error) {
	var entries []git.Entry
	err = b.Store.EachEntry(b.Tree, func(e git.Entry) {
		for name := range fsutil.SelfAndParents(e.Path) {
			if e.Mode != git.Folder && slices.ContainsFunc(patterns, func(pattern string) bool {
				matches, _ := path.Match(pattern, name) // the configuration has checked it
				return matches || pattern == name || pattern == "."
			}) {
				entries = append(entries, e)
				return
			}
		}
	})
	if err == nil {
		tree, err = b.Store.TreeOf("", entries)
	}
	return tree, len(entries), err
}
