package store

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/lock"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/owner"
	"qubicle/vm-side/socket"
)

// Format is the version of a run's folder, and of its holder's socket. Adding a field to
// the record needs no new one.
const Format = 4

// earlierRecord has what earlier formats store in another way.
type earlierRecord struct {
	*change.Journal
	Walls   *runproto.Isolation
	Applied *earlierApply
	// Bases has the trees of the syncs, and a result names its own by that tree.
	Bases       []string
	Result      struct{ Base string }
	Checkpoints []struct{ Base string }
	// Lineage has what was applied of an ancestor that has been dropped.
	Lineage []struct{ ID, Applied string }
}

// earlierApply is the newest apply, which leads to those before it.
type earlierApply struct {
	At               time.Time
	Files            *change.Transition
	Tree, Base, Sent string
	Partial          bool
	Previous         *earlierApply
	Branch           exact.String
	Refs             []runproto.Ref
}

// decode reads a record of any format up to ours. This file is the only one that knows how they differ.
func decode(data []byte) (r Record, err error) {
	if err := json.Unmarshal(data, &r); err != nil || r.Format >= Format {
		return r, err
	}
	earlier := earlierRecord{Journal: &r.Journal, Walls: &r.Isolation}
	if err := json.Unmarshal(data, &earlier); err != nil || r.Result == nil || slices.Contains(r.Checkpoints, nil) {
		return r, err
	}
	r.Follows, r.Result.Number = r.Sent.Branch, max(r.Result.Number, 1) // format 1 has no numbers
	r.Result.Sync = slices.Index(earlier.Bases, earlier.Result.Base) + 1
	for i, checkpoint := range earlier.Checkpoints {
		r.Checkpoints[i].Sync = slices.Index(earlier.Bases, checkpoint.Base) + 1
	}
	earlier.addHistory(&r)
	return r, nil
}

// addHistory works out the joins. An earlier release has not recorded the checkpoint that was applied or
// continued, so every apply counts as one of an ancestor. It has recorded the snapshot on which an
// apply was based, which makes the join's ID, and every later snapshot has that join.
func (e earlierRecord) addHistory(r *Record) {
	first := r.snapshot(0)
	join := func(run, snapshot, from, to string) Join {
		return Join{ID: run + "@" + snapshot, Folder: r.Project, Of: []Point{{Run: run, Tree: to, Snapshot: snapshot}}, From: from, To: to}
	}
	var joined []string
	for i, ancestor := range e.Lineage {
		r.Lineage[i].Number, joined = math.MaxInt32, append(joined, ancestor.ID+"@"+first.Tree)
		if ancestor.Applied != "" {
			r.Joins = append(r.Joins, join(ancestor.ID, first.Tree, first.Tree, ancestor.Applied))
		}
	}
	for _, tree := range e.Bases {
		joined = append(slices.Clip(joined), r.ID+"@"+r.snapshot(len(r.Syncs)).Tree)
		r.Syncs = append(r.Syncs, Snapshot{Tree: tree, Head: first.Head, Shared: first.Shared, Shallow: first.Shallow, Joined: joined})
	}
	var own []Join
	for a := e.Applied; a != nil && a.Files != nil; a = a.Previous {
		j := join(r.ID, cmp.Or(a.Sent, first.Tree), cmp.Or(a.Base, first.Tree), cmp.Or(a.Tree, r.Result.Tree))
		j.Of, j.At, j.Files, j.Partial = append(slices.Clip(r.Lineage), j.Of...), a.At, *a.Files, a.Partial
		own = slices.Insert(own, 0, j)
	}
	r.Joins = append(r.Joins, own...)
	if a := e.Applied; a != nil && a.Branch != "" {
		round := Round{Run: r.ID, At: a.At, Branch: a.Branch, AgentsHead: r.AgentsHead()}
		for _, ref := range a.Refs {
			round.Moves = append(round.Moves, Move{Name: exact.String(ref.Name), New: ref.ID})
		}
		r.Rounds = []Round{round}
	}
}

// upgrade rewrites the record of an earlier format once the run has a ledger, so that an earlier
// release no longer trusts the ledger in that record. The run's holder has ended.
func (r *Run) upgrade() {
	if r.Format >= Format {
		return
	}
	if stored, err := r.read(); err == nil && r.Continued() == nil { // as it may have been
		stored.Format = Format
		_ = r.write(recordName, stored) // we read it rightly either way
	}
}

func (r *Run) read() (Record, error) {
	data, err := os.ReadFile(filepath.Join(r.dir, recordName))
	if err != nil {
		return Record{}, err
	}
	return decode(data)
}

// decodeReading takes a file that it cannot decode for a reading that has covered nothing.
// Formats 1 and 2 have only the number of the checkpoint there, or 0 for no reading.
func (r *Run) decodeReading(data []byte) *Reading {
	if string(data) == "0" {
		return nil
	}
	reading := &Reading{Files: map[string]git.Change{}}
	if gob.NewDecoder(bytes.NewReader(data)).Decode(reading) != nil {
		number, _ := strconv.Atoi(string(data))
		reading = &Reading{At: r.Started, Checkpoint: number, Files: map[string]git.Change{}}
	}
	return reading
}

// CheckRelease returns an error while an older release holds the run. We must not
// change its record or its work, and its holder would misread our requests.
func (r *Run) CheckRelease() error {
	if r.Format >= Format {
		return nil
	}
	stored, err := r.read()
	if err != nil || stored.Format >= Format || stored.State != Running || !lock.Held(r.dir) {
		return nil //nolint:nilerr // whoever needs the record reports that
	}
	cure := "Ctrl-C in its own terminal"
	if pid := r.Holder(); pid > 0 {
		cure = fmt.Sprintf("kill %d", pid)
	}
	return failure.Hint(fmt.Errorf("an older qubicle started run %s, and still holds it", stored.Label()), "%s stops it and keeps its work", cure)
}

// Holder returns the process that listens on the run's socket, or 0.
func (r *Run) Holder() int32 {
	conn, err := socket.At(r.Socket(), net.Dial)
	if err != nil {
		return 0
	}
	defer conn.Close()
	if peer := owner.Peer(conn.(*net.UnixConn)); peer != nil {
		return peer.Pid
	}
	return 0
}
