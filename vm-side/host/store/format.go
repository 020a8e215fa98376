package store

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"qubicle/internal/failure"
	"qubicle/internal/lock"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/owner"
	"qubicle/vm-side/socket"
)

// Format is the version of a run's folder, and of its holder's socket. Adding a field to
// the record needs no new one.
const Format = 4

// decode reads a record of any format up to ours. This file is the only one that knows how they differ.
func decode(data []byte) (r Record, err error) {
	if err := json.Unmarshal(data, &r); err != nil || r.Format >= Format {
		return r, err
	}
	// Earlier formats have the ledger in the record, and another name for the isolation.
	earlier := struct {
		*Ledger
		Walls *runproto.Isolation
	}{&r.Ledger, &r.Isolation}
	if err := json.Unmarshal(data, &earlier); err != nil || r.Result == nil {
		return r, err
	}
	// Format 1 may lack these two. It has no earlier checkpoints, and no sync.
	r.Result.Number = max(r.Result.Number, 1)
	if r.InWorkingTree() && r.Applied.Sent == "" {
		r.Applied.Sent = r.FirstSent()
	}
	return r, nil
}

// upgrade rewrites the record of an earlier format once the run has a ledger, so that an earlier
// release no longer trusts the ledger in that record. The run's holder has ended.
func (r *Run) upgrade() {
	if r.Format >= Format {
		return
	}
	if stored, err := r.read(); err == nil {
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
	if pid := r.holder(); pid > 0 {
		cure = fmt.Sprintf("kill %d", pid)
	}
	return failure.Hint(fmt.Errorf("an older qubicle started run %s, and still holds it", stored.Label()), "%s stops it and keeps its work", cure)
}

// holder returns the process that listens on the run's socket, or 0.
func (r *Run) holder() int32 {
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
