package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/terminal"
)

const (
	// missedHeartbeats is how many heartbeats a guest may miss once it was told to stop.
	missedHeartbeats = 10
	// collectTimeout ends a guest that is alive but does not begin to return the work.
	collectTimeout = 3 * time.Minute
	// transferTimeout ends one that trickles, in either direction.
	transferTimeout = 30 * time.Minute
	maxNotices      = 20
)

// errLinkCut means that the guest went away. The transport may know why.
var errLinkCut = errors.New("the link to the guest was cut")

// errSilent means that the guest is there and says nothing.
var errSilent = errors.New("the guest stopped answering")

// callSettings is the caller's end of a run.
type callSettings struct {
	Project   *project.Bundle
	Subfolder string
	Plan      runproto.Plan
	Limits    runproto.Limits
	// Timeout is counted from the command's start. Zero means none.
	Timeout    time.Duration
	Checkpoint time.Duration
	// ConnectTimeout is how long the guest may be silent before the command starts.
	ConnectTimeout time.Duration

	// Required names, for each feature that the run cannot do without, what needs it.
	Required map[runproto.Feature]string
	// GuestPlace says where the guest's program is installed.
	GuestPlace string

	Console *terminal.Console
	// Signals are passed on to the command. Once it is killed, one more gives up on its work.
	Signals chan os.Signal
	// Serve serves the guest's call to the gateway or the vault. On Qubes it is nil.
	Serve func(ctx context.Context, service string, conn io.ReadWriteCloser)
	// Receive checks and stores one return. It is never called twice at once, nor after Run.
	Receive func(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error
}

// outcome says how the command ended, as far as is known.
type outcome struct {
	Started, TimedOut bool
	Status            int
	// Problem says why the command could not be run.
	Problem string
	// Walls and UntrustedDenied are the guest's own claims.
	UntrustedDenied []string
	Isolation       runproto.Isolation
}

// call is a Session under way. Only the goroutine of Run touches its fields,
// but for the channels and the lock.
type call struct {
	callSettings
	runproto.Streams
	link    *mux.Session
	outcome outcome

	events chan runproto.Event
	// ended gets the first reason to end: nil once the final result is stored.
	ended           chan error
	controlMessages chan runproto.ControlMessage
	// features are the guest's. They are set before negotiated is closed.
	features   runproto.Features
	negotiated chan struct{}
	// returning is closed when the final result begins.
	returning chan struct{}

	exited, began     bool
	stops, notices    int
	silentBeats       int // in heartbeats, so that our own suspension does not count
	timeout, deadline <-chan time.Time
	outputs           []*output
	receiving         sync.Mutex
}

// Run talks to a guest that has been greeted, and closes conn. A nil error
// means that the final result is stored.
func (s callSettings) Run(ctx context.Context, conn io.ReadWriteCloser) (outcome, error) {
	link, err := mux.Caller(conn)
	if err != nil {
		return outcome{}, err
	}
	c := &call{
		callSettings: s, link: link, deadline: time.After(transferTimeout),
		events: make(chan runproto.Event), ended: make(chan error, 1), controlMessages: make(chan runproto.ControlMessage, 64), returning: make(chan struct{}),
		negotiated: make(chan struct{}),
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		link.Close()
		c.receiving.Lock() // for good
		c.Console.Close()
	}()
	if err := c.Each(func(kind byte) (*mux.Stream, error) { return mux.Open(ctx, link, kind) }); err != nil {
		return outcome{}, errLinkCut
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

func (c *call) end(reason error) {
	select {
	case c.ended <- reason:
	default:
	}
}

// send writes all that the guest is to get but stdin. A guest that reads
// nothing blocks this goroutine alone.
func (c *call) send(ctx context.Context) {
	c.Plan.Command.Terminal = c.Console.Mode
	request := runproto.Request{
		Manifest: c.Project.Manifest, Subfolder: exact.String(c.Subfolder), Limits: c.Limits, Plan: c.Plan,
		Checkpoint: c.Checkpoint, CallerServes: c.Serve != nil, Features: runproto.Supported,
	}
	if frame.Write(c.Control, request) != nil {
		return // listen reports a cut link
	}
	// No guest starts the command without the project. So one that would ignore a
	// restriction is refused before it has run anything.
	select {
	case <-c.negotiated:
	case <-ctx.Done():
		return
	}
	meter := c.Console.Meter("sending the project", c.Project.Size())
	err := c.Project.Send(io.MultiWriter(c.Bundle, meter))
	meter.Stop()
	if err != nil && !mux.Aborted(err) && !c.link.IsClosed() {
		c.end(fmt.Errorf("cannot send the project: %w", err))
	}
	_ = c.Bundle.CloseWrite()
	for {
		select {
		case o := <-c.controlMessages:
			_ = frame.Write(c.Control, o)
		case <-ctx.Done():
			return
		}
	}
}

func (c *call) sendControl(o runproto.ControlMessage) {
	select {
	case c.controlMessages <- o:
	default: // the guest has stopped reading, and the silence will end it
	}
}

func (c *call) listen(ctx context.Context) {
	for {
		var untrustedEvent runproto.Event
		if err := frame.Read(c.Control, runproto.MaxEvent, &untrustedEvent); errors.Is(err, frame.ErrMalformed) {
			c.end(violation("%v", err))
			return
		} else if err != nil {
			c.end(errLinkCut)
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

func (c *call) loop() error {
	tick := time.NewTicker(runproto.Heartbeat)
	defer tick.Stop()
	returning := c.returning
	// The result and the exit status travel on different streams.
	for stored := false; !stored || !c.exited; {
		var err error
		select {
		case untrustedEvent := <-c.events:
			c.silentBeats = 0
			err = c.handle(untrustedEvent)
		case err = <-c.ended:
			stored = true
			if err == nil {
				c.deadline = time.After(missedHeartbeats * runproto.Heartbeat)
			}
		case <-returning:
			returning, c.began, c.deadline = nil, true, time.After(transferTimeout)
		case signal := <-c.Signals:
			err = c.interrupt(signal.(syscall.Signal))
		case <-c.timeout:
			c.outcome.TimedOut = !c.exited
			c.stop(syscall.SIGTERM)
		case <-c.deadline:
			err = errors.New("the guest took too long")
		case <-tick.C:
			c.silentBeats++
			if c.stops > 0 && c.silentBeats > missedHeartbeats || !c.outcome.Started && time.Duration(c.silentBeats)*runproto.Heartbeat > c.ConnectTimeout {
				err = errSilent
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// negotiate takes the guest's features from its first event of life, and refuses a
// guest that lacks one which the run requires.
func (c *call) negotiate(untrustedFeatures runproto.Features) error {
	select {
	case <-c.negotiated:
		return nil
	default:
	}
	c.features = slices.DeleteFunc(slices.Clone(runproto.Supported), func(f runproto.Feature) bool { return !untrustedFeatures.Has(f) })
	for _, feature := range slices.Sorted(maps.Keys(c.Required)) {
		if !c.features.Has(feature) {
			return tooOld(c.Required[feature], c.GuestPlace)
		}
	}
	close(c.negotiated)
	return nil
}

func tooOld(need, guestPlace string) error {
	return failure.Hint(fmt.Errorf("the guest's qubicle is too old for %s", need), "update qubicle in %s", guestPlace)
}

func (c *call) handle(untrustedEvent runproto.Event) error {
	if untrustedEvent.Kind == runproto.EventAlive || untrustedEvent.Kind == runproto.EventStarted {
		if err := c.negotiate(untrustedEvent.Features); err != nil {
			return err
		}
	}
	message := untrusted.Text(untrusted.Clip(untrustedEvent.Message, 4000))
	switch kind := untrustedEvent.Kind; {
	case kind == runproto.EventAlive:
	case kind == runproto.EventFailed:
		return errors.New("the guest failed: " + message)
	case kind == runproto.EventNotice:
		c.notices++
		if c.notices <= maxNotices {
			c.Console.Say("guest: %s", message)
		}
	case kind == runproto.EventStarted && !c.outcome.Started:
		c.outcome.Started, c.deadline = true, nil
		c.outcome.Isolation = runproto.Isolation{Landlock: untrustedEvent.Isolation.Landlock, Limits: untrusted.Line(untrusted.Clip(untrustedEvent.Isolation.Limits, 40))}
		if c.Timeout > 0 {
			c.timeout = time.After(c.Timeout)
		}
		return c.attach()
	case kind == runproto.EventExited && c.outcome.Started && !c.exited && untrustedEvent.Status == untrustedEvent.Status&0xff:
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

func (c *call) attach() error {
	c.outputs = []*output{{stream: c.Stdout}, {stream: c.Stderr}}
	return c.Console.Attach(terminal.Peer{
		Stdin: input{c.Stdin}, Stdout: c.outputs[0], Stderr: c.outputs[1],
		Resize: func(size runproto.TerminalSize) { c.sendControl(runproto.ControlMessage{Resize: &size}) },
		Escape: func() { c.Signals <- syscall.SIGTERM },
	})
}

func (c *call) interrupt(signal syscall.Signal) error {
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

func (c *call) stop(signal syscall.Signal) {
	c.stops++
	if c.stops == 1 {
		c.silentBeats = 0
		c.awaitWork()
	}
	c.sendControl(runproto.ControlMessage{Stop: signal})
}

func (c *call) awaitWork() {
	if !c.began {
		c.deadline = time.After(collectTimeout)
	}
}

// drain waits for the command's last output. A slow reader of ours may take its
// time; a signal says that it has had enough.
func (c *call) drain() {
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
