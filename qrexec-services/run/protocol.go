// Package run is both ends of qubicle.Run: send a project, run a command on it,
// and bring the work back. docs/architecture.md describes the protocol.
package run

import (
	"syscall"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/mux"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/launch"
	"qubicle/vm-side/terminal"
	"qubicle/vm-side/workspace"
)

// The service and the version of its protocol.
const (
	Service = "qubicle.Run"
	Version = 1
)

// Workspace is where the command finds the project.
const Workspace = "/workspace"

// Every stream starts with one byte that gives its kind.
const (
	// The caller opens these, in this order.
	streamControl = 'c' // a request and orders; events come back
	streamParcel  = 'p'
	streamStdin   = '0'
	streamStdout  = '1'
	streamStderr  = '2'

	// The guest opens these, one at a time. The caller closes each once it is stored.
	streamCheckpoint = 'k'
	streamResult     = 'r'

	// Off Qubes the guest opens each of these once, and the caller serves the call in it.
	streamGateway = 'g'
	streamVault   = 's'
)

const (
	// maxRequest holds the arguments, the environment and the copied files.
	maxRequest = 32 << 20
	// maxEvent holds an error message.
	maxEvent = 32 << 10
	// heartbeat lets the caller tell a slow guest from a hung one.
	heartbeat = time.Second
)

type request struct {
	Manifest   workspace.Manifest `json:"manifest"`
	Subfolder  exact.String       `json:"subfolder"`
	Limits     workspace.Limits   `json:"limits"`
	Plan       launch.Plan        `json:"plan"`
	Checkpoint time.Duration      `json:"checkpoint"`
	// Serves is set if the guest's own calls are to come back to the caller.
	Serves bool `json:"serves,omitempty"`
}

type order struct {
	Resize *terminal.Size `json:"resize,omitempty"`
	// Stop sends this signal, and SIGKILL a little later.
	Stop syscall.Signal `json:"stop,omitempty"`
}

type event struct {
	Kind    string       `json:"kind"`
	Status  int          `json:"status,omitempty"`
	Message string       `json:"message,omitempty"`
	Denied  []string     `json:"denied,omitempty"`
	Walls   launch.Walls `json:"walls,omitzero"`
}

// The kinds of event.
const (
	eventAlive   = "alive"
	eventStarted = "started" // Walls
	eventNotice  = "notice"  // Message
	eventExited  = "exited"  // Status, Denied, and a Message if the command could not be run
	eventFailed  = "failed"  // Message; nothing follows
)

var serviceStreams = map[byte]string{streamGateway: gateway.Service.Name, streamVault: vault.SignService.Name}

// streams are those that the caller opens.
type streams struct{ control, parcel, stdin, stdout, stderr *mux.Stream }

// each calls get for every stream, in the order of the protocol.
func (s *streams) each(get func(kind byte) (*mux.Stream, error)) (err error) {
	kinds := []byte{streamControl, streamParcel, streamStdin, streamStdout, streamStderr}
	for i, stream := range []**mux.Stream{&s.control, &s.parcel, &s.stdin, &s.stdout, &s.stderr} {
		*stream, err = get(kinds[i])
		if err != nil {
			return err
		}
	}
	return nil
}
