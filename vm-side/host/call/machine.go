package call

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/terminal"
)

const maxNotices = 20

// machine has the state of a call. Only the goroutine of loop changes it. The others send it steps.
type machine struct {
	*Call
	Handlers
	runproto.Streams
	signals         chan os.Signal
	images          int
	controlMessages chan runproto.ControlMessage
	// steps are carried out by loop, which ends at the first error. Then ended is closed.
	steps chan func() error
	ended chan struct{}
	// mayOfferResult is set while the guest may open a stream for the result.
	mayOfferResult atomic.Bool
	// isPaused is set while the guest waits for the next round, and once there is to be none.
	isPaused atomic.Bool

	state   State
	work    work
	outcome Outcome
	outputs []*output
	// setupTook counts towards the time-out.
	setupTook      time.Duration
	stops, notices int
	// silentBeats counts in heartbeats, so that our own suspension does not count.
	silentBeats                                    int
	endAnswering                                   context.CancelCauseFunc
	deadline, timeout, lifeWarning, lifeEnd, retry <-chan time.Time
}

// do has loop carry out a step, unless that has ended.
func (m *machine) do(step func() error) {
	select {
	case m.steps <- step:
	case <-m.ended:
	}
}

func (m *machine) fail(err error) { m.do(func() error { return err }) }

func (m *machine) loop() (err error) {
	tick := time.NewTicker(runproto.Heartbeat)
	defer tick.Stop()
	for m.setDeadline(); err == nil && (m.state != Exited || m.work != stored); {
		select {
		case step := <-m.steps:
			err = step()
		case signal := <-m.signals:
			err = m.interrupt(signal.(syscall.Signal))
		case <-m.timeout:
			m.outcome.TimedOut = m.state != Exited
			m.stop(syscall.SIGTERM)
		case <-m.lifeWarning:
			m.console.Say("%s, and the run will be stopped before that; qubicle resume continues it", m.timing.Warning)
		case <-m.lifeEnd:
			m.outcome.EndOfLife = m.state != Exited
			m.stop(syscall.SIGTERM)
		case <-m.retry:
			err = m.resend()
		case <-m.deadline:
			err = errors.New("the guest took too long")
		case <-tick.C:
			err = m.countSilence()
		}
	}
	return err
}

// setDeadline gives the guest the time that its state allows. It is called at each change.
func (m *machine) setDeadline() {
	switch {
	case m.work == stored: // only the exit status is missing
		m.deadline = time.After(missedHeartbeats * runproto.Heartbeat)
	case m.work == unstored:
		m.deadline = nil
	case m.work == arriving:
		m.deadline = time.After(TransferTimeout)
	case m.state == Exited || m.stops > 0:
		m.deadline = time.After(CollectTimeout)
	case m.state == Preparing:
		m.deadline = time.After(TransferTimeout + time.Duration(m.images)*buildTimeout)
	default:
		m.deadline = nil
	}
}

func (m *machine) enter(state State) {
	m.state = state
	m.setDeadline()
	if state >= Starting {
		m.Entered(state, m.outcome)
	}
}

func (m *machine) countSilence() error {
	m.silentBeats++
	silence := time.Duration(m.silentBeats) * runproto.Heartbeat
	switch {
	case m.stops > 0 && m.work != unstored && m.silentBeats > missedHeartbeats, m.state < Starting && silence > m.timing.Connect:
		return ErrSilent
	case m.timing.Silence > 0 && silence > m.timing.Silence:
		return ErrCut
	case silence > m.timing.Connect+runproto.Heartbeat && m.endAnswering != nil:
		m.endAnswering(stalled(m.timing.Connect))
		m.endAnswering = nil
	}
	return nil
}

// hear notes a sign of life from the guest.
func (m *machine) hear() {
	m.silentBeats = 0
	if m.endAnswering == nil {
		answering, end := context.WithCancelCause(context.Background())
		m.endAnswering = end
		m.answering.Store(&answering)
	}
}

// resend asks for a result that could not be stored.
func (m *machine) resend() error {
	m.work, m.retry = awaited, nil
	m.setDeadline()
	m.mayOfferResult.Store(true)
	m.Unstored(nil)
	m.sendControl(runproto.ControlMessage{Resend: true})
	return nil
}

func (m *machine) listen() {
	for {
		var untrustedEvent runproto.Event
		if err := frame.Read(m.Control, runproto.MaxEvent, &untrustedEvent); errors.Is(err, frame.ErrMalformed) {
			m.fail(violation("%v", err))
			return
		} else if err != nil {
			m.fail(ErrCut)
			return
		}
		m.do(func() error { return m.handle(untrustedEvent) })
	}
}

func (m *machine) handle(untrustedEvent runproto.Event) error {
	m.hear()
	message := untrusted.Text(untrusted.Clip(untrustedEvent.Message, 4000))
	switch kind := untrustedEvent.Kind; {
	case kind == runproto.EventAlive:
	case kind == runproto.EventFailed:
		return errors.New("the guest failed: " + message)
	case kind == runproto.EventNotice:
		m.notices++
		if m.notices <= maxNotices {
			m.console.Say("guest: %s", message)
		}
	case kind == runproto.EventStarted && m.state < Starting:
		return m.start(untrustedEvent)
	case kind == runproto.EventRunning && m.state == Starting:
		m.enter(Running)
	case kind == runproto.EventStatus && m.state >= Starting && slices.Contains([]runproto.Activity{runproto.Working, runproto.Waiting, runproto.Quiet}, untrustedEvent.Activity):
		if m.Status != nil && m.state != Exited {
			m.Status(untrustedEvent.Activity, untrustedEvent.Denied, untrustedEvent.Usage)
		}
	case kind == runproto.EventPaused && m.state == Running && m.Paused != nil && !m.isPaused.Swap(true):
		go m.endPause()
	case kind == runproto.EventExited && (m.state == Starting || m.state == Running) && untrustedEvent.Status == untrustedEvent.Status&0xff:
		m.outcome.Status, m.outcome.Problem = untrustedEvent.Status, message
		m.outcome.UntrustedDenied, m.outcome.UntrustedUsage, m.outcome.UntrustedFilled = untrustedEvent.Denied, untrustedEvent.Usage, untrustedEvent.Filled
		m.exit()
	default:
		return violation("it sent %.40q out of turn", kind)
	}
	return nil
}

func (m *machine) endPause() {
	op := m.Paused()
	m.isPaused.Store(len(op.Argv) == 0)
	err := m.Exchange(m.live, op, m.timing.Connect, func(stream Watched) error {
		_, err := stream.ReadReply()
		return err
	})
	if err != nil { // most likely the command has just ended
		time.Sleep(runproto.Heartbeat)
		m.do(func() error {
			if m.state != Exited {
				m.stop(syscall.SIGTERM)
			}
			return nil
		})
	}
}

func (m *machine) start(untrustedEvent runproto.Event) error {
	m.outcome.Isolation.Landlock = untrustedEvent.Isolation.Landlock
	m.outcome.Isolation.Limits = untrusted.Line(untrusted.Clip(untrustedEvent.Isolation.Limits, 40))
	if syntax.IsQube(untrustedEvent.Isolation.Qube) {
		m.outcome.Isolation.Qube = untrustedEvent.Isolation.Qube
	}
	if m.timing.Command > 0 {
		m.timeout = time.After(m.timing.Command - m.setupTook)
	}
	m.watchLifetime(cmp.Or(int64(m.timing.Life.Seconds()), untrustedEvent.Lifetime))
	m.enter(Starting)
	close(m.started)
	m.outputs = []*output{{stream: m.Stdout}, {stream: m.Stderr}}
	return m.console.Attach(terminal.Peer{
		Stdin: input{m.Stdin}, Stdout: m.outputs[0], Stderr: m.outputs[1], AnswersQueries: true,
		Resize: func(size runproto.TerminalSize) { m.sendControl(runproto.ControlMessage{Resize: &size}) },
		Escape: func() { m.signals <- syscall.SIGTERM },
	})
}

func (m *machine) exit() {
	m.endLive(ErrEnded)
	m.enter(Exited)
	for _, o := range m.outputs {
		o.limit()
	}
	go func() { // hand the terminal back, with Ctrl-C, while the work returns
		_ = m.console.Drain()
		m.console.Close()
	}()
}

// watchLifetime arranges to stop the run before its guest is killed. A guest
// that lies about this can only end its own run early.
func (m *machine) watchLifetime(untrustedSeconds int64) {
	const longest = 366 * 24 * 60 * 60
	if untrustedSeconds <= 0 || untrustedSeconds > longest {
		return
	}
	// The margin covers the guest's boot, and the time to bring the work back.
	life := time.Duration(untrustedSeconds) * time.Second
	margin := min(life/4, 10*time.Minute)
	m.lifeWarning, m.lifeEnd = time.After(life-2*margin), time.After(life-margin)
}

func (m *machine) interrupt(signal syscall.Signal) error {
	switch {
	case signal == syscall.SIGHUP && m.stops > 0: // a closing terminal and its shell each send one
		return nil
	case m.state < Starting || m.stops >= 2:
		return terminal.Interrupted(signal)
	case m.stops == 1:
		m.console.Say("waiting for the work to come back; once more gives it up")
		signal = syscall.SIGKILL
	}
	m.stop(signal)
	return nil
}

func (m *machine) stop(signal syscall.Signal) {
	m.stops++
	if m.stops == 1 {
		m.silentBeats = 0
		m.setDeadline()
	}
	m.sendControl(runproto.ControlMessage{Stop: signal})
}

func (m *machine) sendControl(o runproto.ControlMessage) {
	select {
	case m.controlMessages <- o:
	default: // the guest has stopped reading, and the silence will end it
	}
}
