package store

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
)

const statusName = "status"

// Activity says what the command of a live run is doing. It is public.
type Activity string

// The values of Activity. Only the last is the host's own knowledge.
const (
	Working  Activity = "working"
	Waiting  Activity = "waiting"
	Approval Activity = "approval"
)

// Status is the part of a live run's record that changes often.
type Status struct {
	Activity Activity `json:"activity"`
	Denied   []string `json:"denied,omitempty"`
	Usage    *Usage   `json:"usage,omitempty"`
}

// SetStatus may be called while the record is being changed.
func (r *Live) SetStatus(s Status) {
	_ = r.write(statusName, s) // a full disk is reported by the checkpoints
}

func (r *Run) readStatus() {
	s := Status{Activity: Working}
	r.readJSON(statusName, &s)
	r.Activity, r.Denied, r.Usage = s.Activity, s.Denied, cmp.Or(s.Usage, r.Usage)
}

// readJSON is for a file that a run need not have.
func (r *Run) readJSON(name string, value any) {
	if data, err := os.ReadFile(filepath.Join(r.dir, name)); err == nil {
		_ = json.Unmarshal(data, value)
	}
}
