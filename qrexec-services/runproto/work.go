package runproto

import "qubicle/internal/exact"

// Work is the header of what a guest returns. A pack of the files follows it, and then a
// pack of the commits if HasCommits is true. The packs are separate so that the files
// still arrive if git rejects a commit. They hold, without deltas, every object that was
// not in the bundle, so no result depends on an earlier checkpoint.
type Work struct {
	Tree string `json:"tree"`
	// Sync is the number of the newest OperationSync that the files include, if any.
	Sync int `json:"sync,omitempty"`
	// Head is the agent's HEAD, if it has moved.
	Head string `json:"head,omitempty"`
	// Stopped is set in the middle of a merge, a rebase or the like. Merging is the commit that a merge is to add.
	Stopped bool   `json:"stopped,omitempty"`
	Merging string `json:"merging,omitempty"`
	// Notes lets what has stopped continue in a later run.
	Notes *Stopped `json:"notes,omitempty"`
	// Branch is the one that HEAD is on.
	Branch string `json:"branch,omitempty"`
	Refs   []Ref  `json:"refs,omitempty"`
	// LeftOut has some of the paths that are not returned. Most of them are ignored files.
	LeftOut exact.List `json:"left_out,omitempty"`
	// Problem explains why files past the size limit were left as they were sent.
	Problem string `json:"problem,omitempty"`
}

// HasCommits reports whether a second pack follows.
func (w Work) HasCommits() bool { return w.Head != "" || len(w.Refs) > 0 || w.Notes != nil }
