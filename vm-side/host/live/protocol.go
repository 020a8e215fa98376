// Package live is how commands talk to a holder: the process that has a live run or a session, so
// that it can outlive its terminal. The holder listens on a socket in the run's folder, which only
// the user can reach and no sandbox can see. Every other process is its client.
package live

import (
	"errors"
	"io"
	"os"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/catchup"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/sandbox"
)

// Request is the first frame from a client.
type Request struct {
	Kind RequestKind
	// Terminal is the terminal of a client that attaches, if it has one.
	Terminal  *runproto.Terminal `json:",omitempty"`
	Operation runproto.Operation `json:",omitzero"`
	Forward   ports.Forward      `json:",omitzero"`
	Markers   bool               `json:",omitempty"`
	// Text is a message for the agent, or an entry of allow.
	Text string `json:",omitempty"`
	// Program is for a session. Session is nil if the client has named the session's run, as qubicle shell does.
	Program sandbox.Program `json:",omitzero"`
	Session *SessionSpec    `json:",omitempty"`
}

// RequestKind says what a client wants.
type RequestKind string

// The kinds of Request, with what follows the Response.
const (
	RequestAttach    RequestKind = "attach"    // events and the command's streams
	RequestFollow    RequestKind = "follow"    // events
	RequestOperation RequestKind = "operation" // the guest's stream
	RequestExec      RequestKind = "exec"      // sandbox.HandOver
	RequestSnapshot  RequestKind = "snapshot"
	RequestSync      RequestKind = "sync"
	RequestForward   RequestKind = "forward"
	RequestAbandon   RequestKind = "abandon"
	RequestSend      RequestKind = "send"
	RequestAllow     RequestKind = "allow"
	RequestStop      RequestKind = "stop"
)

// SessionSpec names a session, and what it must have been started with.
type SessionSpec struct {
	Name string
	// Profile is empty unless the user has named one.
	Profile   string
	Workspace runproto.Access
	// ForClaude shows a new session the scripts of Claude Code's hooks.
	ForClaude bool
}

// Response answers a Request.
type Response struct {
	Error *Error `json:",omitempty"`
	// Working is set, and nothing else, in what a holder sends every second until it has the answer.
	Working bool           `json:",omitempty"`
	Synced  catchup.Synced `json:",omitzero"`
	Address string         `json:",omitempty"`
	// Queued is set if a message has to wait until the agent is done.
	Queued bool `json:",omitempty"`
	// Notices are the last messages of a session.
	Notices []string `json:",omitempty"`
	// Timeout and Limits are the run's, for a client that reads the guest's stream. For a command in a
	// session, Timeout is its time limit.
	Timeout time.Duration   `json:",omitempty"`
	Limits  runproto.Limits `json:",omitzero"`
}

// ErrEnded means that a run or a session has ended, or is about to.
var ErrEnded = call.ErrEnded

// codes has the errors that a client can tell apart with errors.Is.
var codes = map[string]error{"ended": ErrEnded}

// Error is an error that has crossed the socket.
type Error struct {
	Code string `json:",omitempty"`
	// Status is the exit status that it leads to, if it has its own.
	Status int `json:",omitempty"`
	Text   string
}

// NewError returns nil for nil.
func NewError(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Status: failure.Status(err, 0), Text: err.Error()}
	for code, known := range codes {
		if errors.Is(err, known) {
			e.Code = code
		}
	}
	return e
}

func (e *Error) Error() string { return e.Text }

func (e *Error) Unwrap() error { return codes[e.Code] }

// ReadResponse returns the Response's own error too.
func ReadResponse(conn io.Reader) (answer Response, err error) {
	for answer.Working = true; answer.Working; {
		answer.Working = false
		if err := frame.Read(conn, runproto.MaxRequest, &answer); err != nil {
			return answer, cutOrSilent(err)
		}
	}
	if answer.Error == nil {
		return answer, nil
	} else if answer.Error.Status != 0 {
		return answer, failure.WithStatus(answer.Error.Status, answer.Error)
	}
	return answer, answer.Error
}

// ErrCut means that the holder went away in the middle of a request.
var ErrCut = errors.New("the connection was cut")

func cutOrSilent(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return os.ErrDeadlineExceeded
	}
	return ErrCut
}
