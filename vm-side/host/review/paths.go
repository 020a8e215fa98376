package review

import (
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// The checks in this file compare a change with what the project has at and around its
// path.

// checkUnsent holds a new file if the project already has a different file at that path,
// which the guest never saw.
func (r *reviewer) checkUnsent(ignored map[string]bool) error {
	for _, c := range r.changes {
		if c.OldMode != git.Absent {
			continue
		}
		existing := []git.Entry{{Path: c.Path}}
		if err := r.folder.Hash(r.store.Format, existing); err != nil {
			return err
		}
		if existing[0].Mode != git.Absent && existing[0].ID != c.NewID {
			reason := "it conflicts with an existing file of yours that was not sent"
			if ignored[c.Path] {
				reason = "it replaces an existing file of yours that was not sent"
			}
			r.findings = append(r.findings, Finding{Path: exact.String(c.Path), Level: Held, Reason: reason, Replaces: ignored[c.Path]})
		}
	}
	return nil
}

// checkSparse holds a new file at a path that a sparse checkout leaves out, because its diff hides what it replaces.
func (r *reviewer) checkSparse() error {
	added := map[string]bool{}
	for _, c := range r.changes {
		added[c.Path] = c.OldMode == git.Absent
	}
	if r.project.GitDir == "" || !slices.Contains(slices.Collect(maps.Values(added)), true) || !r.project.MayMention("sparsecheckout") {
		return nil
	}
	return r.project.Repo(r.ctx).Records(nil, 0, func(record string) error {
		if name, isLeftOut := strings.CutPrefix(record, "S "); isLeftOut && added[name] {
			r.add(name, Held, "it replaces a tracked file that your sparse checkout leaves out")
		}
		return nil
	}, "ls-files", "-z", "-t")
}

// checkStoredForms holds a filtered file that came back in its stored form, such as an LFS
// pointer. This happens because the guest's filter can convert only the versions that were
// sent, and checks out any other version as it is stored.
func (r *reviewer) checkStoredForms() error {
	if r.project.GitDir == "" {
		return nil
	}
	repo, ids := r.project.Repo(r.ctx), map[string]string{}
	working := map[string]bool{r.store.Format.EmptyBlob(): true} // content that was in the working tree, so that a moved file is not held
	for _, c := range r.changes {
		working[c.OldID] = true
	}
	for _, c := range r.changes {
		if c.NewMode.Regular() && !working[c.NewID] {
			ids[c.Path] = c.NewID
		}
	}
	filtered, err := repo.Filtered(slices.Collect(maps.Keys(ids)))
	if err != nil || len(filtered) == 0 {
		return err
	}
	var filteredIDs []string
	for _, name := range filtered {
		filteredIDs = append(filteredIDs, ids[name])
	}
	missing, err := repo.Missing(git.Terminated(filteredIDs, '\n'))
	slices.Sort(missing)
	for _, name := range filtered {
		if _, isNew := slices.BinarySearch(missing, ids[name]); !isNew {
			r.add(name, Held, "it is now as git stores it, not as LFS or your other filter would write it")
		}
	}
	return err
}

// checkRepositories holds changes in a folder that git would take for a bare
// repository: its config would run commands for anyone who enters it.
func (r *reviewer) checkRepositories() {
	incoming := map[string]bool{}
	for _, c := range r.changes {
		if c.NewMode == git.Absent {
			continue
		}
		for name := range fsutil.SelfAndParents(c.Path) {
			if part := git.Fold(path.Base(name)); slices.Contains(repositoryParts, part) {
				incoming[path.Join(path.Dir(name), part)] = true
			}
		}
	}
	isRepository := map[string]bool{}
	for _, c := range r.changes {
		for name := range fsutil.SelfAndParents(c.Path) {
			dir := path.Dir(name)
			if _, known := isRepository[dir]; !known {
				isRepository[dir] = git.LooksBare(func(part string) bool {
					info, _ := r.folder.Lstat(path.Join(dir, part))
					return incoming[path.Join(dir, git.Fold(part))] || info.Mode != git.Absent && info.Mode != ""
				})
			}
			if isRepository[dir] && c.NewMode != git.Absent {
				r.add(c.Path, Held, "part of a bare git repository, whose config can run commands")
			}
		}
	}
}

// CompletesRepository reports whether an empty folder at name could make git take its parent for a repository.
func CompletesRepository(project *snapshot.Folder, name string) bool {
	head, _ := project.Lstat(path.Join(path.Dir(name), "HEAD"))
	return slices.Contains(repositoryParts, git.Fold(path.Base(name))) && head.Mode != git.Absent
}

var repositoryParts = []string{"head", "objects", "refs", "commondir"}

// checkLinks holds links that lead anywhere but to the project's own files.
func (r *reviewer) checkLinks() error {
	links := slices.DeleteFunc(slices.Clone(r.changes), func(c git.Change) bool { return c.NewMode != git.Symlink })
	ids := make([]string, len(links))
	for i, c := range links {
		ids[i] = c.NewID
	}
	return r.store.Blobs(ids, func(i int, content io.Reader) error {
		untrustedTarget, err := io.ReadAll(io.LimitReader(content, 4096))
		if r.leaves(links[i].Path, string(untrustedTarget)) {
			r.add(links[i].Path, Held, "a link out of the project, to "+untrusted.Name(untrusted.Clip(string(untrustedTarget), 80)))
		}
		return err
	})
}

// leaves reports whether a link may lead out of the project, and errs towards true. It
// allows ".." only at the start of target: "a/.." could leave the project if a is a link
// too. If every new link obeys that rule and ends inside the project, so does every chain
// of them.
func (r *reviewer) leaves(link, target string) bool {
	descended := false
	for name := range strings.SplitSeq(target, "/") {
		if name == ".." && descended {
			return true
		}
		descended = descended || name != ".." && name != "." && name != ""
	}
	end := path.Join(path.Dir(link), target)
	if path.IsAbs(target) || end != "." && !git.SafePath(end, git.File) {
		return true
	}
	// The user's own links may lead further.
	inside, err := filepath.Rel(r.project.Root, fsutil.Real(filepath.Join(r.project.Root, end)))
	return err != nil || inside != "." && !git.SafePath(inside, git.File)
}
