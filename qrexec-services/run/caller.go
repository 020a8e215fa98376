package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/vm-side/launch"
	"qubicle/vm-side/terminal"
	"qubicle/vm-side/workspace"
)

const (
	// stopSilence is how many heartbeats a guest may miss once it was told to stop.
	stopSilence = 10
	// collectLimit ends a guest that is alive but does not begin to return the work.
	collectLimit = 3 * time.Minute
	// transferLimit ends one that trickles, in either direction.
	transferLimit = 30 * time.Minute
	maxNotices    = 20
)

// ErrLinkCut means that the guest went away. The transport may know why.
var ErrLinkCut = errors.New("the link to the guest was cut")

// ErrSilent means that the guest is there and says nothing.
var ErrSilent = errors.New("the guest stopped answering")

// Session is the caller's end of a run.
type Session struct {
	Parcel    *workspace.Parcel
	Subfolder string
	Plan      launch.Plan
	Limits    workspace.Limits
	// Timeout is counted from the command's start. Zero means none.
	Timeout    time.Duration
	Checkpoint time.Duration
	// Patience is how long the guest may be silent before the command starts.
	Patience time.Duration

	Console *terminal.Console
	// Signals are passed on to the command. Once it is killed, one more gives up on its work.
	Signals chan os.Signal
	// Serve serves the guest's call to the gateway or the vault. On Qubes it is nil.
	Serve func(ctx context.Context, service string, conn io.ReadWriteCloser)
	// Admit checks and stores one return. It is never called twice at once, nor after Run.
	Admit func(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error
}

// Outcome says how the command ended, as far as is known.
type Outcome struct {
	Started, TimedOut bool
	Status            int
	// Problem says why the command could not be run.
	Problem string
	// Walls and UntrustedDenied are the guest's own claims.
	UntrustedDenied []string
	Walls           launch.Walls
}

// caller is a Session under way. Only the goroutine of Run touches its fields,
// but for the channels and the lock.
type caller struct {
	Session
	streams
	link    *mux.Session
	outcome Outcome

	events chan event
	// ended gets the first reason to end: nil once the final result is stored.
	ended  chan error
	orders chan order
	// returning is closed when the final result begins.
	returning chan struct{}

	exited, began   bool
	stops, notices  int
	silence         int // in heartbeats, so that our own suspension does not count
	timeout, hangUp <-chan time.Time
	outputs         []*output
	admitting       sync.Mutex
}

// Run talks to a guest that has been greeted, and closes conn. A nil error
// means that the final result is stored.
func (s Session) Run(ctx context.Context, conn io.ReadWriteCloser) (Outcome, error) {
	link, err := mux.Caller(conn)
	if err != nil {
		return Outcome{}, err
	}
	c := &caller{
		Session: s, link: link, hangUp: time.After(transferLimit),
		events: make(chan event), ended: make(chan error, 1), orders: make(chan order, 64), returning: make(chan struct{}),
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		link.Close()
		c.admitting.Lock() // for good
		c.Console.Close()
	}()
	if err := c.each(func(kind byte) (*mux.Stream, error) { return mux.Open(ctx, link, kind) }); err != nil {
		return Outcome{}, ErrLinkCut
	}
	go c.send(ctx)
	go c.listen(ctx)
	go c.acceptStreams(ctx)

	err = c.loop()
	if err != nil {
		link.Close()
	}
	c.drain()
	return c.outcome, err
}

func (c *caller) end(reason error) {
	select {
	case c.ended <- reason:
	default:
	}
}

// send writes all that the guest is to get but stdin. A guest that reads
// nothing blocks this goroutine alone.
func (c *caller) send(ctx context.Context) {
	c.Plan.Job.Terminal = c.Console.Mode
	r := request{c.Parcel.Manifest, exact.String(c.Subfolder), c.Limits, c.Plan, c.Checkpoint, c.Serve != nil}
	if frame.Write(c.control, r) != nil {
		return // listen reports a cut link
	}
	meter := c.Console.Meter("sending the project", c.Parcel.Size())
	err := c.Parcel.Send(io.MultiWriter(c.parcel, meter))
	meter.Stop()
	if err != nil && !mux.Aborted(err) && !c.link.IsClosed() {
		c.end(fmt.Errorf("cannot send the project: %w", err))
	}
	_ = c.parcel.CloseWrite()
	for {
		select {
		case o := <-c.orders:
			_ = frame.Write(c.control, o)
		case <-ctx.Done():
			return
		}
	}
}

func (c *caller) order(o order) {
	select {
	case c.orders <- o:
	default: // the guest has stopped reading, and the silence will end it
	}
}

func (c *caller) listen(ctx context.Context) {
	for {
		var untrustedEvent event
		if err := frame.Read(c.control, maxEvent, &untrustedEvent); errors.Is(err, frame.ErrMalformed) {
			c.end(violation("%v", err))
			return
		} else if err != nil {
			c.end(ErrLinkCut)
			return
		}
		select {
		case c.events <- untrustedEvent:
		case <-ctx.Done():
			return
		}
	}
}

func violation(format string, args ...any) error {
	return fmt.Errorf("the guest broke the protocol: %s", fmt.Sprintf(format, args...))
}

func (c *caller) loop() error {
	tick := time.NewTicker(heartbeat)
	defer tick.Stop()
	returning := c.returning
	// The result and the exit status travel on different streams.
	for stored := false; !stored || !c.exited; {
		var err error
		select {
		case untrustedEvent := <-c.events:
			c.silence = 0
			err = c.handle(untrustedEvent)
		case err = <-c.ended:
			stored = true
			if err == nil {
				c.hangUp = time.After(stopSilence * heartbeat)
			}
		case <-returning:
			returning, c.began, c.hangUp = nil, true, time.After(transferLimit)
		case signal := <-c.Signals:
			err = c.interrupt(signal.(syscall.Signal))
		case <-c.timeout:
			c.outcome.TimedOut = !c.exited
			c.stop(syscall.SIGTERM)
		case <-c.hangUp:
			err = errors.New("the guest took too long")
		case <-tick.C:
			c.silence++
			if c.stops > 0 && c.silence > stopSilence || !c.outcome.Started && time.Duration(c.silence)*heartbeat > c.Patience {
				err = ErrSilent
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *caller) handle(untrustedEvent event) error {
	message := untrusted.Text(untrusted.Clip(untrustedEvent.Message, 4000))
	switch kind := untrustedEvent.Kind; {
	case kind == eventAlive:
	case kind == eventFailed:
		return errors.New("the guest failed: " + message)
	case kind == eventNotice:
		c.notices++
		if c.notices <= maxNotices {
			c.Console.Say("guest: %s", message)
		}
	case kind == eventStarted && !c.outcome.Started:
		c.outcome.Started, c.hangUp = true, nil
		c.outcome.Walls = launch.Walls{Landlock: untrustedEvent.Walls.Landlock, Limits: untrusted.Line(untrusted.Clip(untrustedEvent.Walls.Limits, 40))}
		if c.Timeout > 0 {
			c.timeout = time.After(c.Timeout)
		}
		return c.attach()
	case kind == eventExited && c.outcome.Started && !c.exited && untrustedEvent.Status == untrustedEvent.Status&0xff:
		c.exited, c.outcome.Status, c.outcome.Problem = true, untrustedEvent.Status, message
		c.outcome.UntrustedDenied = untrustedEvent.Denied
		c.awaitWork()
		for _, o := range c.outputs {
			o.limit()
		}
		go func() { // hand the terminal back, with Ctrl-C, while the work returns
			_ = c.Console.Drain()
			c.Console.Close()
		}()
	default:
		return violation("it sent %.40q out of turn", kind)
	}
	return nil
}

func (c *caller) attach() error {
	c.outputs = []*output{{stream: c.stdout}, {stream: c.stderr}}
	return c.Console.Attach(terminal.Peer{
		Stdin: input{c.stdin}, Stdout: c.outputs[0], Stderr: c.outputs[1],
		Resize: func(size terminal.Size) { c.order(order{Resize: &size}) },
		Escape: func() { c.Signals <- syscall.SIGTERM },
	})
}

func (c *caller) interrupt(signal syscall.Signal) error {
	switch {
	case !c.outcome.Started || c.stops >= 2:
		return failure.WithStatus(128+int(signal), errors.New("interrupted"))
	case c.stops == 1:
		c.Console.Say("waiting for the work to come back; once more gives it up")
		signal = syscall.SIGKILL
	}
	c.stop(signal)
	return nil
}

func (c *caller) stop(signal syscall.Signal) {
	c.stops++
	if c.stops == 1 {
		c.silence = 0
		c.awaitWork()
	}
	c.order(order{Stop: signal})
}

func (c *caller) awaitWork() {
	if !c.began {
		c.hangUp = time.After(collectLimit)
	}
}

// drain waits for the command's last output. A slow reader of ours may take its
// time; a signal says that it has had enough.
func (c *caller) drain() {
	drained := make(chan error, 1)
	go func() { drained <- c.Console.Drain() }()
	select {
	case err := <-drained:
		if err != nil {
			c.outcome.Status, c.outcome.Problem = failure.Internal, err.Error()
		}
	case <-c.Signals:
	}
}
