package live

import (
	"context"
	"errors"
	"fmt"
	"net"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/socket"
)

// Client talks to the holder of a live run or a session.
type Client struct{ Run *store.Run }

// notRunning is ErrEnded in the words of one run.
type notRunning struct{ label string }

func (e notRunning) Error() string { return "run " + e.label + " is not running" }

func (notRunning) Unwrap() error { return ErrEnded }

// open sends a request, and returns the connection for what follows the response.
func (c Client) open(r Request) (_ *net.UnixConn, answer Response, _ error) {
	if err := c.Run.CheckRelease(); err != nil {
		return nil, answer, err
	}
	conn, err := socket.At(c.Run.Socket(), net.Dial)
	if err == nil {
		_ = frame.Write(conn, r) // a holder that has gone sends no response
		answer, err = ReadResponse(conn)
		if err == nil {
			return conn.(*net.UnixConn), answer, nil
		}
		conn.Close()
	}
	switch {
	case answer.Error != nil && !errors.Is(err, ErrEnded):
		return nil, answer, answer.Error
	case c.Run.State == store.Running && !c.Run.HasHolder() && !c.Run.Session:
		return nil, answer, failure.Hint(fmt.Errorf("run %s cannot be reached", c.Run.Label()),
			"qubicle pipe started it; Ctrl-C in its own terminal stops it")
	}
	return nil, answer, failure.Hint(notRunning{c.Run.Label()}, "qubicle resume %s continues it in a new guest", c.Run.Label())
}

func (c Client) ask(r Request) (Response, error) {
	conn, answer, err := c.open(r)
	if err == nil {
		conn.Close()
	}
	return answer, err
}

// WithSnapshot calls do while the run's result cannot be deleted. Of a live run it first takes a
// snapshot, unless the user has named a checkpoint, or says why it cannot.
func (c Client) WithSnapshot(ctx context.Context, say func(format string, args ...any), do func() error) error {
	run := c.Run
	fresh := run.State == store.Running && run.Selected == 0 && run.HasHolder()
	if fresh {
		if _, err := c.ask(Request{Kind: RequestSnapshot}); errors.Is(err, ErrEnded) {
			run.AwaitResult()
			fresh = false
		} else if err != nil {
			say("there is no fresh snapshot: %v", err)
		}
	}
	return run.Holding(ctx, func() error {
		if fresh && run.Result != nil { // so that a later checkpoint does not take its place
			run.Selected = run.Result.Number
		}
		return do()
	})
}

// Sync merges the user's newer edits into the run, and returns how many files that changed there.
func (c Client) Sync() (int, error) {
	answer, err := c.ask(Request{Kind: RequestSync})
	return answer.Files, err
}

// Forward publishes a port until the run ends.
func (c Client) Forward(forward ports.Forward) (store.Port, error) {
	answer, err := c.ask(Request{Kind: RequestForward, Forward: forward})
	return store.Port{Address: answer.Address, Guest: forward.Guest}, err
}

// Stop asks a run's command to end, and does not wait for that. A session ends first, and returns its last messages.
func (c Client) Stop() (notices []string, err error) {
	answer, err := c.ask(Request{Kind: RequestStop})
	return answer.Notices, err
}

// Follow calls observe with each event until the run has ended. Any number of clients can follow a run.
func (c Client) Follow(observe func(Event)) error {
	conn, _, err := c.open(Request{Kind: RequestFollow})
	if err != nil {
		return err
	}
	defer conn.Close()
	for event, err := range Events(conn) {
		if err != nil {
			return err
		}
		observe(event)
	}
	return nil
}

// Attach takes the command's streams over from any other client. They travel between the Events of the connection.
func (c Client) Attach(terminal *runproto.Terminal) (net.Conn, error) {
	conn, _, err := c.open(Request{Kind: RequestAttach, Terminal: terminal})
	return conn, err
}

// Operate starts an operation, and returns the guest's stream with the run's limits. The stream is closed when ctx ends.
func (c Client) Operate(ctx context.Context, op runproto.Operation) (call.Watched, runproto.Limits, error) {
	conn, answer, err := c.open(Request{Kind: RequestOperation, Operation: op})
	if err == nil {
		context.AfterFunc(ctx, func() { conn.Close() })
	}
	return call.Watched{Conn: conn, Timeout: answer.Timeout}, answer.Limits, err
}
