// Package call is the caller's end of qubicle.Run. It keeps the guest to the protocol and to
// its deadlines, and knows nothing of layers or of the store.
package call

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/host/terminal"
)

const (
	// missedHeartbeats is how many heartbeats a guest may miss once it was told to stop.
	missedHeartbeats = 10
	// CollectTimeout ends a guest that is alive but does not begin to collect the work.
	CollectTimeout = 3 * time.Minute
	// TransferTimeout ends one that trickles, in either direction.
	TransferTimeout = 30 * time.Minute
	// resendInterval is the time after which a result that could not be stored is asked for again.
	resendInterval = 30 * time.Second
	// buildTimeout is added for each image.
	buildTimeout = 2 * time.Hour
)

var (
	// ErrCut means that the guest went away. The transport may know why.
	ErrCut = errors.New("the link to the guest was cut")
	// ErrSilent means that the guest is there and says nothing.
	ErrSilent = errors.New("the guest stopped answering")
	// ErrEnded means that the command has ended, so that nothing more can be asked of its guest.
	ErrEnded = errors.New("the run has ended")
	// ErrUnstored is for Handlers.Receive to say that the result was sound, and that it may be able to store it later.
	ErrUnstored = errors.New("the result cannot be stored")
)

// State is how far the command has come.
type State int

// The states, in their order. Only SettingUp leads back to the one before it.
const (
	Preparing State = iota // the guest is being sent its images and the project
	SettingUp              // it runs a setup whose result is to be stored
	Starting               // its sandbox exists, and it serves operations
	Running                // the command itself has started
	Exited
)

// work is how far the result has come. It travels apart from the exit status, so either may be first.
type work int

const (
	awaited work = iota
	arriving
	unstored // the guest keeps it until we ask again
	stored
)

// Console is where a run's streams and our messages go: a terminal.Console, or the
// holder of a live run.
type Console interface {
	Say(format string, args ...any)
	// Progress shows a line that the next one replaces. The empty line clears it.
	Progress(line string)
	// Attach starts relaying the command's streams.
	Attach(peer terminal.Peer) error
	// Drain waits for the end of the command's output.
	Drain() error
	// Close ends the relaying. It may be called more than once.
	Close()
}

// Timing has the limits of a call. Zero means none.
type Timing struct {
	// Connect is how long the guest may be silent before the command starts, or stall an operation.
	Connect time.Duration
	// Command is how long the command may run, together with a setup that is to be stored.
	Command time.Duration
	// Silence is how long either side may be silent at any time.
	Silence time.Duration
	// Life is when the guest will be killed, and Warning is said before that.
	Life    time.Duration
	Warning string
}

// Handlers do what the protocol leaves to its user.
type Handlers struct {
	// Provide sends all that the request has announced.
	Provide func(context.Context, Provisions) error
	// Entered is told of Starting and of each later state. It must not wait.
	Entered func(State, Outcome)
	// Status is told of what the guest claims while the command runs. It must not wait.
	Status func(activity runproto.Activity, untrustedDenied []string, untrustedUsage usage.Report)
	// Paused is for a command that pauses. It returns the runproto.OperationRound that ends the pause.
	Paused func() runproto.Operation
	// Serve, if set, serves a stream of the guest's to the gateway or the vault, or reports false.
	Serve func(ctx context.Context, untrustedKind byte, conn io.ReadWriteCloser) bool
	// Receive checks and stores the result.
	Receive func(ctx context.Context, untrustedWork io.Reader) error
	// Unstored, if set, makes an ErrUnstored keep the guest. It is told of each, and with nil of each new try.
	Unstored func(error)
}

// Outcome says how the command ended, as far as is known.
type Outcome struct {
	Status   int
	TimedOut bool
	// EndOfLife is set if the run was stopped because its guest was about to be killed.
	EndOfLife bool
	// Problem says why the command could not be run.
	Problem string
	// These are the guest's own claims.
	Isolation       runproto.Isolation
	UntrustedDenied []string
	// UntrustedFilled has the caches that the command has filled.
	UntrustedFilled []string
	UntrustedUsage  usage.Report
}

// Call is a call to a guest. Its operations can be used from any goroutine.
type Call struct {
	link    *mux.Session
	timing  Timing
	console Console
	// started is closed when operations can be sent. live ends when the command does.
	started chan struct{}
	live    context.Context
	endLive context.CancelCauseFunc
	// answering ends when the guest has been silent for too long. The next word from it makes a new one.
	answering atomic.Pointer[context.Context]
	machine   atomic.Pointer[machine]
}

// New takes over conn, on which the guest has been greeted.
func New(conn io.ReadWriteCloser, timing Timing, console Console) (*Call, error) {
	link, err := mux.Caller(conn)
	c := &Call{link: link, timing: timing, console: console, started: make(chan struct{})}
	c.live, c.endLive = context.WithCancelCause(context.Background())
	return c, err
}

// Live returns a context that ends with the command.
func (c *Call) Live() context.Context { return c.live }

// Run sends the request, and follows the guest until it returns nil: then the command has exited
// and its result is stored. Signals are passed on to the command. Once it is killed, one more gives
// up on its work. Close must follow, and until then the guest can be asked for its kept state.
func (c *Call) Run(ctx context.Context, request runproto.Request, handlers Handlers, signals chan os.Signal) (Outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer c.endLive(ErrEnded)
	m := &machine{
		Call: c, Handlers: handlers, signals: signals, images: request.Images,
		steps: make(chan func() error), ended: make(chan struct{}), controlMessages: make(chan runproto.ControlMessage, 64),
	}
	defer close(m.ended)
	m.hear()
	m.mayOfferResult.Store(true)
	c.machine.Store(m)
	if err := m.Each(func(kind byte) (*mux.Stream, error) { return mux.Open(ctx, c.link, kind) }); err != nil {
		return Outcome{}, ErrCut
	}
	go m.send(ctx, request)
	go m.listen()
	go m.acceptStreams(ctx)
	if c.timing.Silence > 0 {
		go c.sendHeartbeats()
	}
	err := m.loop()
	if err != nil {
		c.link.Close()
	}
	return m.outcome, err
}

// Resend asks again for a result that could not be stored, if there is one.
func (c *Call) Resend() { c.ifUnstored((*machine).resend) }

// Abandon gives up a result that could not be stored, and reports whether there was one.
func (c *Call) Abandon() bool {
	return c.ifUnstored(func(*machine) error { return errors.New("the result could not be stored, and was given up") })
}

func (c *Call) ifUnstored(step func(*machine) error) bool {
	m, done := c.machine.Load(), make(chan bool, 1)
	if m == nil {
		return false
	}
	m.do(func() error {
		defer close(done)
		if m.work != unstored {
			return nil
		}
		done <- true
		return step(m)
	})
	select {
	case was := <-done:
		<-done
		return was
	case <-m.ended:
		return len(done) > 0
	}
}

// sendHeartbeats uses the multiplexer's own messages, which no stream can hold up.
func (c *Call) sendHeartbeats() {
	for !c.link.IsClosed() {
		_, _ = c.link.Ping() // listen reports a cut link
		time.Sleep(c.timing.Silence / 5)
	}
}

// Close waits for the command's last output, and ends the call. A slow reader of ours may take
// its time; a signal says that it has had enough. The error is for output that was lost.
func (c *Call) Close(signals <-chan os.Signal) error {
	defer c.console.Close()
	defer c.link.Close()
	drained := make(chan error, 1)
	go func() { drained <- c.console.Drain() }()
	select {
	case err := <-drained:
		return err
	case <-signals:
		return nil
	}
}

func violation(format string, args ...any) error {
	return fmt.Errorf("the guest broke the protocol: %s", fmt.Sprintf(format, args...))
}
