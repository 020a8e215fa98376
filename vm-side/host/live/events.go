package live

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/store"
)

// Event is something that has happened to a run. It travels as one of runproto's packets,
// between those of the command's streams if the client is attached.
type Event struct {
	Kind byte
	Data []byte
}

// The kinds of Event, with their Data. Only an attached client gets EventStatus and EventDetached.
const (
	EventNotice   = 'n'                 // a message of ours
	EventProgress = 'p'                 // a line that the next one replaces
	EventStarted  = 'b'                 // the command's runproto.Terminal, or null; its streams follow
	EventRunning  = 'r'                 // the run's ID; the set-up is done, and the command has started
	EventStatus   = 't'                 // a Status
	EventQuestion = 'q'                 // a question that the desktop cannot ask
	EventRedraw   = 'R'                 // nothing; a client sends this when it has drawn over the command's screen
	EventExited   = 'e'                 // the command's output has ended, and its work is returning
	EventAlive    = 'l'                 // nothing; a follower gets one every second
	EventUnstored = 'u'                 // why the result cannot be stored yet; the run goes on without this client
	EventDetached = 'd'                 // a message that says so; a client sends this to let the run go on
	EventEnded    = runproto.PacketExit // a runproto.Exit; nothing follows
)

// Status is what an attached terminal is told of its run.
type Status struct {
	ID, Label, Project string
	Activity           store.Activity
	// IsAgent is set if the command is a known agent that a person talks to.
	IsAgent bool
}

// Events yields what comes on conn. Unless the last is an EventEnded, an EventUnstored or an EventDetached,
// it ends with an error.
func Events(conn io.Reader) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for packets := bufio.NewReaderSize(conn, 2*runproto.MaxPacket); ; {
			untrustedKind, untrustedData, err := runproto.ReadPacket(packets)
			if errors.Is(err, frame.ErrMalformed) {
				err = fmt.Errorf("the guest broke the protocol: %w", err)
			} else if err != nil {
				err = cutOrSilent(err)
			}
			if !yield(Event{untrustedKind, untrustedData}, err) || err != nil || untrustedKind == EventEnded || untrustedKind == EventDetached || untrustedKind == EventUnstored {
				return
			}
		}
	}
}

// Status returns an error that carries the exit status of an EventEnded. For qubicle shell it comes from the guest.
func (e Event) Status() error {
	var untrustedExit runproto.Exit
	switch {
	case json.Unmarshal(e.Data, &untrustedExit) != nil || untrustedExit.Status != untrustedExit.Status&0xff:
		return errors.New("the guest broke the protocol: it sent no valid exit status")
	case untrustedExit.Problem != "":
		return failure.WithStatus(untrustedExit.Status, errors.New(untrusted.Text(untrustedExit.Problem)))
	}
	return failure.WithStatus(untrustedExit.Status, nil)
}

// Show passes a notice or a line of progress on, and ignores any other event.
func (e Event) Show(console call.Console) {
	switch e.Kind {
	case EventNotice, EventQuestion:
		console.Say("%s", e.Data)
	case EventProgress:
		console.Progress(string(e.Data))
	}
}
