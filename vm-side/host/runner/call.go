package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/host/project"
)

const (
	// missedHeartbeats is how many heartbeats a guest may miss once it was told to stop.
	missedHeartbeats = 10
	// collectTimeout ends a guest that is alive but does not begin to collect the work.
	collectTimeout = 3 * time.Minute
	// transferTimeout ends one that trickles, in either direction.
	transferTimeout = 30 * time.Minute
	// buildTimeout is added for each image.
	buildTimeout = 2 * time.Hour
	maxNotices   = 20
)

// errLinkCut means that the guest went away. The transport may know why.
var errLinkCut = errors.New("the link to the guest was cut")

// errSilent means that the guest is there and says nothing.
var errSilent = errors.New("the guest stopped answering")

// callSettings describes the caller's end of a run.
type callSettings struct {
	Project *project.Bundle
	// Root is the path that the project is to have in the guest, if any.
	Root      string
	Subfolder string
	// Borrowed is the content of Borrow and of the home's caches, if that is sent.
	Borrow   runproto.Borrow
	Borrowed []folders.Part
	// Setup is nil unless the setup is cached.
	Setup  *cachedSetup
	Images []*cachedImage
	Plan   runproto.Plan
	Limits runproto.Limits
	// Timeout is counted from the command's start. Zero means none.
	Timeout    time.Duration
	Checkpoint time.Duration
	// ConnectTimeout is how long the guest may be silent before the command starts.
	ConnectTimeout time.Duration

	// Silence is set for a guest across a network. Each side gives up when the other has been silent for that long.
	Silence time.Duration
	// Lifetime is set if the caller knows when the guest will be killed.
	Lifetime time.Duration

	// Keep has the paths of kept state, and Restore is the archive to start from, if any.
	Keep    []string
	Restore *os.File

	Console Console
	// Started is called when the guest has started, and Running when the command itself has.
	Started func(runproto.Isolation)
	Running func()
	// Signals are passed on to the command. Once it is killed, one more gives up on its work.
	Signals chan os.Signal
	// Serve serves the guest's call to the gateway or the vault. On Qubes it is nil.
	Serve func(ctx context.Context, kind byte, conn io.ReadWriteCloser) bool
	// Receive checks and stores one return. It is never called twice at once, nor after Run.
	Receive func(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error
	// ReceiveKept stores kept state, and is called as Receive is.
	ReceiveKept func(untrustedArchive io.Reader) error
}

// outcome says how the command ended, as far as is known.
type outcome struct {
	Started, TimedOut bool
	Status            int
	// EndOfLife is set if the run was stopped because its disposable was about to be killed.
	EndOfLife bool
	// Problem says why the command could not be run.
	Problem string
	// Isolation and these are the guest's own claims.
	UntrustedDenied []string
	UntrustedUsage  usage.Report
	Isolation       runproto.Isolation
}

// call is a call to a guest that is under way. Only the goroutine of run touches its
// fields, except for the channels, the link and what the comments name.
type call struct {
	callSettings
	runproto.Streams
	link    *mux.Session
	outcome outcome

	events chan runproto.Event
	// ended gets the first reason to end: nil once the final result is stored.
	ended           chan error
	controlMessages chan runproto.ControlMessage
	// returning is closed when the final result begins.
	returning chan struct{}
	// inSetup gets true when a cached setup begins, and false when it has succeeded.
	inSetup chan bool
	// setupBegan and setupTook describe that setup, which counts towards the time-out.
	setupBegan time.Time
	setupTook  time.Duration

	running, exited, began bool
	stops, notices         int
	silentBeats            int // in heartbeats, so that our own suspension does not count
	timeout, deadline      <-chan time.Time
	outputs                []*output
	lifeWarning, lifeEnd   <-chan time.Time

	// started is closed when operations can be sent. live ends when the command does.
	started chan struct{}
	live    context.Context
	endLive context.CancelCauseFunc

	// receiving lets one goroutine at a time change the stored run, and guards the fields below.
	receiving sync.Mutex
	// snapshotStored and keptStored are set while we have what the guest sent last.
	snapshotStored, keptStored bool
	// closed is set when nothing more may be stored.
	closed bool
}

// newCall takes over conn, on which the guest has been greeted.
func newCall(settings callSettings, conn io.ReadWriteCloser) (*call, error) {
	link, err := mux.Caller(conn)
	c := &call{
		callSettings: settings, link: link, deadline: time.After(transferTimeout + time.Duration(len(settings.Images))*buildTimeout),
		events: make(chan runproto.Event), ended: make(chan error, 1), controlMessages: make(chan runproto.ControlMessage, 64),
		returning: make(chan struct{}), started: make(chan struct{}), inSetup: make(chan bool, 2),
	}
	c.live, c.endLive = context.WithCancelCause(context.Background())
	return c, err
}

// run talks to the guest, and closes the call. A nil error means that the final result is stored.
func (c *call) run(ctx context.Context) (outcome, error) {
	link := c.link
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		c.endLive(ErrEnded)
		link.Close()
		c.receiving.Lock()
		c.closed = true
		c.receiving.Unlock()
		c.Console.Close()
	}()
	if err := c.Each(func(kind byte) (*mux.Stream, error) { return mux.Open(ctx, link, kind) }); err != nil {
		return outcome{}, errLinkCut
	}
	go c.send(ctx)
	go c.listen(ctx)
	if c.Silence > 0 {
		go c.sendHeartbeats(ctx)
	}
	go c.acceptStreams(ctx)

	err := c.loop()
	if err == nil {
		c.fetchFinalKept(ctx)
	} else {
		link.Close()
	}
	c.drain()
	return c.outcome, err
}

// sendHeartbeats uses the multiplexer's own messages, which no stream can hold up.
func (c *call) sendHeartbeats(ctx context.Context) {
	for ctx.Err() == nil {
		_, _ = c.link.Ping() // listen reports a cut link
		time.Sleep(c.Silence / 5)
	}
}

func (c *call) end(reason error) {
	select {
	case c.ended <- reason:
	default:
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
		case inSetup := <-c.inSetup:
			if inSetup {
				c.setupBegan, c.deadline = time.Now(), nil
			} else if !c.outcome.Started {
				c.setupTook, c.deadline = time.Since(c.setupBegan), time.After(transferTimeout)
			}
		case signal := <-c.Signals:
			err = c.interrupt(signal.(syscall.Signal))
		case <-c.timeout:
			c.outcome.TimedOut = !c.exited
			c.stop(syscall.SIGTERM)
		case <-c.lifeWarning:
			threat := "dom0 will soon kill this disposable for its age"
			if c.Lifetime > 0 {
				threat = "the pod will soon reach its deadline"
			}
			c.Console.Say("%s, and the run will be stopped before that; qubicle resume continues it", threat)
		case <-c.lifeEnd:
			c.outcome.EndOfLife = !c.exited
			c.stop(syscall.SIGTERM)
		case <-c.deadline:
			err = errors.New("the guest took too long")
		case <-tick.C:
			c.silentBeats++
			if c.stops > 0 && c.silentBeats > missedHeartbeats || !c.outcome.Started && time.Duration(c.silentBeats)*runproto.Heartbeat > c.ConnectTimeout {
				err = errSilent
			} else if c.Silence > 0 && time.Duration(c.silentBeats)*runproto.Heartbeat > c.Silence {
				err = errLinkCut
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *call) interrupt(signal syscall.Signal) error {
	switch {
	case signal == syscall.SIGHUP && c.stops > 0: // a closing terminal and its shell each send one
		return nil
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
