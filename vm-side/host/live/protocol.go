// Package live runs a command in a process of its own, the holder, so that the run
// can outlive its terminal. The holder has the call to the guest, and listens on a
// socket in the run's folder, which only the user can reach and no sandbox can see.
// Every other process, a foreground qubicle run included, is its client.
package live

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
)

// HolderCommand is the argument that makes this program call Hold.
const HolderCommand = "_hold"

// Spec describes the run that a holder is to make, in the folder that it is started in.
type Spec struct {
	Argv    exact.List
	Name    string
	Choices runner.Choices
	Member  runner.Member
	// From is the run to continue, with its @N if any. With Resume, the run also gets
	// that run's kept state and starts in the same subfolder.
	From   string
	Resume bool

	Clean, NoSandbox, Apply bool
	Workspace               runproto.Access
	// Detach lets the first client go as soon as the command has started.
	Detach   bool
	Publish  []Forward
	Terminal *runproto.Terminal
	// HasTerminal is set if the first client can show a question to a person.
	HasTerminal bool
}

// ResumeFrom completes the Spec for a run that resumes from, and changes to that run's project.
func (s *Spec) ResumeFrom(from *store.Run) (err error) {
	s.From, s.Resume = from.ID, true
	if from.Selected != 0 {
		s.From += fmt.Sprintf("@%d", from.Selected)
	}
	if s.Name == "" && from.State != store.Running {
		s.Name = from.Name
	}
	switch {
	case len(s.Argv) > 0:
	case from.Layer == store.ImportLayer || len(from.Command) == 0:
		return failure.Hint(fmt.Errorf("run %s was imported, and has no command to start again", from.Label()), "qubicle resume %s -- CMD", from.Label())
	case from.Resume != nil && from.KeptFile() != "":
		s.Argv = from.Resume
	default:
		s.Argv = from.Command
	}
	if strings.HasPrefix(s.Choices.Image, ".") {
		s.Choices.Image, err = filepath.Abs(s.Choices.Image)
	}
	if err != nil {
		return err
	}
	return os.Chdir(string(from.Project))
}

// request is the first frame from a client of the control socket.
type request struct {
	Kind string
	// Terminal is the terminal of a client that attaches, if it has one.
	Terminal  *runproto.Terminal `json:",omitempty"`
	Operation runproto.Operation `json:",omitzero"`
	Forward   Forward            `json:",omitzero"`
	Command   sessionCommand     `json:",omitzero"`
}

// The kinds of request.
const (
	requestAttach    = "attach"    // packets follow the response
	requestOperation = "operation" // the guest's stream follows the response
	requestSnapshot  = "snapshot"
	requestSync      = "sync"
	requestForward   = "forward"
	requestStop      = "stop"
	requestExec      = "exec" // for a session; sandbox.HandOver follows the response
)

// response answers a request.
type response struct {
	Problem string `json:",omitempty"`
	// Status is the exit status for a session that could not start.
	Status int `json:",omitempty"`
	// Files is how many files a sync changed.
	Files   int    `json:",omitempty"`
	Address string `json:",omitempty"`
	// Notices are the last messages of a session.
	Notices []string `json:",omitempty"`
	// Timeout and Limits are the run's, for a client that reads the guest's stream. For a command in a
	// session, Timeout is its time limit.
	Timeout time.Duration   `json:",omitempty"`
	Limits  runproto.Limits `json:",omitzero"`
}

// A holder and its attached client use runproto's packets, and these.
const (
	packetNotice   = 'n' // a message of ours
	packetProgress = 'p' // a line that the next one replaces
	packetStarted  = 'b' // a started; the command's streams follow
	packetEnded    = 'e' // the command's output has ended
	packetDetach   = 'd' // from the client: let the run go on; to the client: a message that says so
)

// started tells a client how to treat the command's streams.
type started struct {
	// Terminal is the command's, or nil.
	Terminal *runproto.Terminal
}
