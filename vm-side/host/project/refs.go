package project

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
)

// maxSharedTags keeps a project that tags every build from slowing each start.
const maxSharedTags = 200

// sharedRef is a branch or tag of the user's that a guest may get. One without a name is a commit of a stopped merge.
type sharedRef struct {
	runproto.Ref
	commit string
	// needed is set if the history is to reach as far as this ref.
	needed bool
}

// sharedRefs returns the default branch, its counterpart on origin, and the tags. Of those,
// it needs the ones that git describe names. It also returns what origin/HEAD names, if anything.
// A repository with a broken ref shares none.
func (p Project) sharedRefs(ctx context.Context, head string) (refs []sharedRef, originHead string) {
	const heads, origin, tags = "refs/heads/", "refs/remotes/origin/", "refs/tags/"
	repo, all := p.Repo(ctx), map[string]sharedRef{}
	err := repo.Records(nil, '\n', func(line string) error {
		id, name, _ := strings.Cut(line, " ")
		if tag, peeled := strings.CutSuffix(name, "^{}"); peeled {
			all[tag] = sharedRef{Ref: all[tag].Ref, commit: id}
		} else if utf8.ValidString(name) {
			all[name] = sharedRef{Ref: runproto.Ref{Name: name, ID: id}, commit: id}
		}
		return nil
	}, "show-ref", "--dereference")
	if err != nil {
		return nil, ""
	}
	branches := []string{"main", "master", "trunk"}
	if all[origin+"HEAD"].ID != "" {
		originHead, _ = repo.Output("symbolic-ref", "--quiet", origin+"HEAD") // it may be a plain ref
		branches = append([]string{strings.TrimPrefix(originHead, origin)}, branches...)
	}
	for _, branch := range branches {
		for _, name := range []string{heads + branch, origin + branch} {
			if ref := all[name]; ref.ID != "" {
				refs = append(refs, sharedRef{ref.Ref, ref.commit, true})
			}
		}
		if len(refs) > 0 {
			break
		}
	}
	maps.DeleteFunc(all, func(_ string, ref sharedRef) bool { return !strings.HasPrefix(ref.Name, tags) })
	if len(all) == 0 {
		return refs, originHead
	}
	for _, options := range [][]string{nil, {"--tags"}} {
		name, _ := repo.Output(slices.Concat([]string{"describe", "--abbrev=0"}, options, []string{head})...) // no tag need be reachable
		if ref := all[tags+name]; ref.ID != "" {
			refs = append(refs, sharedRef{ref.Ref, ref.commit, true})
			delete(all, ref.Name)
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(all))) {
		refs = append(refs, all[name])
	}
	return refs, originHead
}

// commitOf returns "" if revision names no commit.
func (p Project) commitOf(ctx context.Context, revision string) string {
	id, _ := p.Repo(ctx).Output("rev-parse", "--quiet", "--verify", "--end-of-options", revision+"^{commit}")
	return id
}

// Resolve returns the full name of the ref that the user has typed, or else its commit.
func (p Project) Resolve(ctx context.Context, typed string) (string, error) {
	commit := p.commitOf(ctx, typed)
	if p.GitDir == "" || commit == "" {
		return "", failure.Hint(fmt.Errorf("%s is no branch or commit of this project", untrusted.Name(typed)), "git branch --all lists the branches")
	}
	if name, _ := p.Repo(ctx).Output("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", typed); strings.HasPrefix(name, "refs/") {
		return name, nil
	}
	return commit, nil
}

// Branch returns the full name of the branch that is checked out, or "".
func (p Project) Branch(ctx context.Context) string {
	if p.GitDir == "" {
		return ""
	}
	name, _ := p.Repo(ctx).Output("symbolic-ref", "--quiet", "HEAD")
	return name
}

// ShortName returns a ref as users write it, ready to print.
func ShortName[S ~string](ref S) string {
	return untrusted.Name(strings.TrimPrefix(strings.TrimPrefix(string(ref), "refs/heads/"), "refs/remotes/"))
}
