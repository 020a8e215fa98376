// Package audit keeps the log of requests and decisions, as JSON lines. It holds
// names, hosts and fingerprints, and never content or key material.
package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"qubicle/internal/failure"
	"qubicle/internal/xdg"
)

// The decisions that the log records.
const (
	Allow = "allow"
	Deny  = "deny"
)

// Path returns the log's file.
func Path() string { return filepath.Join(xdg.State(), "audit.log") }

// Log writes records. The zero value is ready.
type Log struct {
	// Write, if set, gets each line in place of the file.
	Write func(line []byte) error

	fields []any
}

// With returns a Log that puts more keys and values into every record.
func (l Log) With(fields ...any) Log {
	l.fields = slices.Concat(l.fields, fields)
	return l
}

// Record appends one line. A caller must record a permission before it acts on it, and must refuse
// if Record fails.
func (l Log) Record(event string, fields ...any) error {
	var line bytes.Buffer
	logger := zerolog.New(&line)
	logger.Log().Str("time", time.Now().UTC().Format(time.RFC3339)).Str("event", event).Fields(l.With(fields...).fields).Send()
	if err := l.Append(line.Bytes()); err != nil {
		return failure.Hint(fmt.Errorf("cannot write the audit log: %w", err), "check that %s is writable and that its disk is not full", Path())
	}
	return nil
}

// Decide records a decision. It returns refusal, or else the error from writing the log.
func (l Log) Decide(event string, refusal error, fields ...any) error {
	if refusal != nil {
		reason, _, _ := bytes.Cut([]byte(refusal.Error()), []byte("\n"))
		return errors.Join(refusal, l.With(fields...).Record(event, "decision", Deny, "reason", string(reason)))
	}
	return l.With(fields...).Record(event, "decision", Allow)
}

// Append opens the file for each line, so that the log can be rotated at any time. A single
// write in append mode is not interleaved with the writes of other processes.
func (l Log) Append(line []byte) error {
	if l.Write != nil {
		return l.Write(line)
	}
	const flags = os.O_WRONLY | os.O_APPEND | os.O_CREATE
	f, err := os.OpenFile(Path(), flags, 0o600)
	if os.IsNotExist(err) {
		err = os.MkdirAll(xdg.State(), 0o700)
		if err == nil {
			f, err = os.OpenFile(Path(), flags, 0o600)
		}
	}
	if err != nil {
		return err
	}
	_, err = f.Write(line)
	return errors.Join(err, f.Close())
}
