package store

import (
	"encoding/json"
	"fmt"
	"net"

	"qubicle/internal/failure"
	"qubicle/internal/lock"
	"qubicle/vm-side/host/owner"
)

// Format is the version of a run's folder, and of its holder's socket. Adding a field to
// the record needs no new one.
const Format = 3

// decode reads a record of any format up to ours. It is the only place that knows how they differ.
// The file changes when the run is next saved.
func decode(data []byte) (r Record, err error) {
	if err := json.Unmarshal(data, &r); err != nil || r.Format >= Format || r.Result == nil {
		return r, err
	}
	// Format 1 may lack these two. It has no earlier checkpoints, and no sync.
	r.Result.Number = max(r.Result.Number, 1)
	if r.InWorkingTree() && r.Applied.Sent == "" {
		r.Applied.Sent = r.FirstSent()
	}
	return r, nil
}

// CheckRelease returns an error while an older release holds the run. We must not
// change its record or its work, and its holder would misread our requests.
func (r *Run) CheckRelease() error {
	if r.lock != nil {
		return nil
	}
	stored, err := r.read()
	if err != nil || stored.Format >= Format || stored.State != Running || !lock.Held(r.dir) {
		return nil //nolint:nilerr // whoever needs the record reports that
	}
	cure := "Ctrl-C in its own terminal"
	if pid := r.holder(); pid > 0 {
		cure = fmt.Sprintf("kill %d", pid)
	}
	return failure.Hint(fmt.Errorf("an older qubicle started run %s, and still holds it", stored.Label()), "%s stops it and keeps its work", cure)
}

// holder returns the process that listens on the run's socket, or 0.
func (r *Run) holder() int32 {
	conn, err := AtSocket(r, net.Dial)
	if err != nil {
		return 0
	}
	defer conn.Close()
	if peer := owner.Peer(conn.(*net.UnixConn)); peer != nil {
		return peer.Pid
	}
	return 0
}
