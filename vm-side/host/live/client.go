package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/catchup"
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
		answer, err = ReadResponse(c.watch(conn))
		if err == nil {
			return conn.(*net.UnixConn), answer, nil
		}
		conn.Close()
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, answer, c.silent()
	case answer.Error != nil && !errors.Is(err, ErrEnded):
		return nil, answer, answer.Error
	case c.Run.State == store.Running && !c.Run.HasHolder() && !c.Run.Session:
		return nil, answer, failure.Hint(fmt.Errorf("run %s cannot be reached", c.Run.Label()),
			"qubicle pipe started it; Ctrl-C in its own terminal stops it")
	case c.Run.State == store.Running && c.Run.Trouble != "":
		return nil, answer, failure.Hint(notRunning{c.Run.Label()}, "its result waits in the guest; make room and run qubicle stop %s, or take files out with qubicle cp", c.Run.Label())
	}
	return nil, answer, failure.Hint(notRunning{c.Run.Label()}, "qubicle resume %s continues it in a new guest", c.Run.Label())
}

// watched is a connection to a holder, which is never silent for longer than a heartbeat.
type watched struct {
	net.Conn
	timeout time.Duration
}

func (c Client) watch(conn net.Conn) io.Reader {
	if c.Run.ConnectTimeout == 0 {
		return conn
	}
	return watched{conn, c.Run.ConnectTimeout}
}

// Read looks a second time, in case this process was the one that was stopped.
func (w watched) Read(p []byte) (n int, err error) {
	defer w.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read reports a closed connection
	for _, timeout := range []time.Duration{w.timeout, runproto.Heartbeat} {
		_ = w.SetReadDeadline(time.Now().Add(timeout))
		n, err = w.Conn.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return n, err
}

var errSilent = errors.New("did not answer")

func (c Client) silent() error {
	return failure.Hint(fmt.Errorf("the process that holds run %s %w within %s", c.Run.Label(), errSilent, config.Duration(c.Run.ConnectTimeout)),
		"if it has been stopped, kill -CONT %d continues it", c.Run.Holder())
}

func (c Client) ask(r Request) (Response, error) {
	conn, answer, err := c.open(r)
	if err == nil {
		conn.Close()
	}
	return answer, err
}

// WithSnapshot calls do while the run's result cannot be deleted. Of a live run it first takes a snapshot,
// unless the user has named a checkpoint. If that fails, so does WithSnapshot, but a caller that only
// reads gets the last checkpoint first.
func (c Client) WithSnapshot(ctx context.Context, onlyReads bool, do func() error) error {
	run := c.Run
	var stale error
	if run.State == store.Running && run.Selected == 0 && run.HasHolder() {
		_, stale = c.ask(Request{Kind: RequestSnapshot})
		if errors.Is(stale, ErrEnded) {
			stale = c.Await(func(Event) {})
		}
	}
	if stale != nil {
		stale = fmt.Errorf("there is no fresh snapshot: %w", stale)
	}
	err := run.Holding(ctx, func() error {
		if stale != nil && !onlyReads && run.Result != nil {
			return failure.Hint(errors.New("nothing was changed"), "%s@%d names the last checkpoint", run.Label(), run.Result.Number)
		}
		if run.State == store.Running && run.HasHolder() && run.Result != nil { // so that a later checkpoint does not take its place
			run.Selected = run.Result.Number
		}
		return do()
	})
	return errors.Join(stale, err)
}

// Sync merges the user's newer commits and edits into the run. With markers, the agent gets the conflicts.
func (c Client) Sync(markers bool) (catchup.Synced, error) {
	answer, err := c.ask(Request{Kind: RequestSync, Markers: markers})
	return answer.Synced, err
}

// Send gives the agent a message. It reports whether that has to wait until a headless agent is done.
func (c Client) Send(text string) (queued bool, err error) {
	answer, err := c.ask(Request{Kind: RequestSend, Text: text})
	return answer.Queued, err
}

// Allow adds an entry of allow for the rest of the run.
func (c Client) Allow(entry string) error {
	_, err := c.ask(Request{Kind: RequestAllow, Text: entry})
	return err
}

// Abandon ends a run whose result cannot be stored.
func (c Client) Abandon() error {
	_, err := c.ask(Request{Kind: RequestAbandon})
	return err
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

// Await calls observe with each event until the run has ended. Any number of clients can follow a run. It
// fails if the holder stops answering, or if the result cannot be stored.
func (c Client) Await(observe func(Event)) error {
	conn, _, err := c.open(Request{Kind: RequestFollow})
	if err == nil {
		defer conn.Close()
		for event, err := range Events(c.watch(conn)) {
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return c.silent()
			} else if event.Kind == EventUnstored {
				return errors.New(string(event.Data))
			}
			observe(event)
		}
	} else if errors.Is(err, errSilent) {
		return err
	}
	c.Run.AwaitResult() // the record says the rest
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
