package runproto

import "qubicle/internal/exact"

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
	// SignCommits and SignTags are set if the user's git signs those by default.
	SignCommits bool `json:"sign_commits,omitempty"`
	SignTags    bool `json:"sign_tags,omitempty"`
	// Settings alternates keys and values.
	Settings exact.List   `json:"settings,omitempty"`
	Ignore   exact.String `json:"ignore,omitempty"`
}

// Remote is one of the project's remotes. The guest gets it if the gateway has a git rule with the same Digest.
type Remote struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}
