package runproto

import "qubicle/internal/exact"

// Work heads what a guest returns. A pack of the files follows it, then a pack
// of the commits if it HasCommits. The two are apart so that a commit that git
// rejects does not cost the files. Both hold every object that the bundle did
// not, without deltas, so that each return stands alone.
type Work struct {
	Tree string `json:"tree"`
	// Head is the agent's HEAD, if it has moved.
	Head string `json:"head,omitempty"`
	// Branch is the one that HEAD is on.
	Branch string `json:"branch,omitempty"`
	Refs   []Ref  `json:"refs,omitempty"`
	// LeftOut has some of the paths that do not return: ignored ones, mostly.
	LeftOut exact.List `json:"left_out,omitempty"`
	// Problem says why files past the size limit were left as they were sent.
	Problem string `json:"problem,omitempty"`
}

// HasCommits reports whether a second pack follows.
func (w Work) HasCommits() bool { return w.Head != "" || len(w.Refs) > 0 }
