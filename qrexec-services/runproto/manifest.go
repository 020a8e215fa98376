package runproto

import (
	"slices"
	"strings"

	"qubicle/internal/exact"
)

// Limits bound a project and a result alike.
type Limits struct {
	Size  int64 `json:"size"`
	Files int   `json:"files"`
}

// Manifest describes how to create a workspace from a bundle's objects.
type Manifest struct {
	// Format is "sha1" or "sha256".
	Format string `json:"object_format"`
	// Tree holds the files, byte for byte.
	Tree string `json:"tree"`
	// Repository is false if the project is not a git repository. Head is empty before the
	// first commit. Branch is empty when HEAD is detached.
	Repository bool         `json:"repository"`
	Head       string       `json:"head,omitempty"`
	Branch     exact.String `json:"branch,omitempty"`
	// Shallow lists the commits at which the history stops.
	Shallow []string `json:"shallow,omitempty"`
	Sparse  bool     `json:"sparse,omitempty"`
	Filters Filters  `json:"filters,omitzero"`
	// Refs are the other branches, tags and stash of a run that is continued.
	Refs []Ref `json:"refs,omitempty"`
	// Shared are the user's default branch and tags. They come back only if they have changed.
	Shared []Ref `json:"shared_refs,omitempty"`
	// OriginHead is the one of them that refs/remotes/origin/HEAD names, if any.
	OriginHead string   `json:"origin_head,omitempty"`
	Remotes    []Remote `json:"remotes,omitempty"`
	// Submodules are those that the user has checked out, each after the one that holds it.
	Submodules []Submodule `json:"submodules,omitempty"`
	Stopped    *Stopped    `json:"stopped,omitempty"`
	// SignCommits and SignTags are set if the user's git signs those by default.
	SignCommits bool `json:"sign_commits,omitempty"`
	SignTags    bool `json:"sign_tags,omitempty"`
	// Settings alternates keys and values.
	Settings exact.List   `json:"settings,omitempty"`
	Ignore   exact.String `json:"ignore,omitempty"`
}

// Commits returns the tips of the history that the manifest describes.
func (m Manifest) Commits() (ids []string) {
	for _, ref := range slices.Concat([]Ref{{ID: m.Head}}, m.Refs, m.Shared) {
		if ref.ID != "" {
			ids = append(ids, ref.ID)
		}
	}
	if m.Stopped != nil {
		ids = append(ids, m.Stopped.Commits...)
	}
	return ids
}

// Objects returns all the objects that the manifest names, but its Tree.
func (m Manifest) Objects() []string {
	ids := m.Commits()
	for _, submodule := range m.Submodules {
		ids = append(ids, submodule.Commits...)
	}
	if m.Stopped != nil {
		for _, entry := range m.Stopped.Index {
			if fields := strings.Fields(entry); strings.HasPrefix(entry, "10") || strings.HasPrefix(entry, "12") { // a file or a link
				ids = append(ids, fields[1])
			}
		}
	}
	return ids
}

// Submodule is a repository in the workspace. Its files are in the Tree like any others.
type Submodule struct {
	Path exact.String `json:"path"`
	// Commits has its HEAD, and then the commit that its parent records, if that is another.
	Commits []string `json:"commits"`
}

// Equal reports whether the two are at one path, with the same commits.
func (s Submodule) Equal(other Submodule) bool {
	return s.Path == other.Path && slices.Equal(s.Commits, other.Commits)
}

// Stopped is a merge, rebase, cherry-pick or revert that waits for its conflicts to be resolved.
type Stopped struct {
	// Files are git's notes on it, by their paths in the git folder. Commits are those that they name.
	Files   []File   `json:"files"`
	Commits []string `json:"commits,omitempty"`
	// Index has the entries in which the index differs from HEAD, as update-index --index-info takes them.
	Index exact.List `json:"index,omitempty"`
}

// StoppedMerge returns a stopped merge of commit into HEAD.
func StoppedMerge(commit, message string, index []string) *Stopped {
	return &Stopped{[]File{{Path: "MERGE_HEAD", Content: []byte(commit + "\n")}, {Path: "MERGE_MSG", Content: []byte(message + "\n")}}, []string{commit}, index}
}

// Remote is one of the project's remotes. The guest gets it if the gateway has a git rule with the same Digest.
type Remote struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// StashPrefix and a number name the branch that stands for a stash, where that cannot be Stash itself.
const StashPrefix = "refs/heads/stash-"

// AllowsRef reports whether a guest may return a ref of this name: a plain one, or one of the user's own.
func (m Manifest) AllowsRef(name string) bool {
	isUsers := name == string(m.Branch) || slices.ContainsFunc(m.Shared, func(ref Ref) bool { return ref.Name == name })
	return PlainRef(name) || isUsers && strings.HasPrefix(name, "refs/heads/")
}
