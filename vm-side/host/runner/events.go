package runner

import (
	"cmp"
	"errors"
	"syscall"
	"time"

	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/terminal"
)

func (c *call) handle(untrustedEvent runproto.Event) error {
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
			c.timeout = time.After(c.Timeout - c.setupTook)
		}
		c.watchLifetime(cmp.Or(int64(c.Lifetime.Seconds()), untrustedEvent.Lifetime))
		c.Started(c.outcome.Isolation)
		close(c.started)
		go c.requestCheckpoints()
		return c.attach()
	case kind == runproto.EventRunning && c.outcome.Started && !c.running:
		c.running = true
		c.Running()
	case kind == runproto.EventExited && c.outcome.Started && !c.exited && untrustedEvent.Status == untrustedEvent.Status&0xff:
		c.exited, c.outcome.Status, c.outcome.Problem = true, untrustedEvent.Status, message
		c.outcome.UntrustedDenied, c.outcome.UntrustedUsage = untrustedEvent.Denied, untrustedEvent.Usage
		c.endLive(ErrEnded)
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

// watchLifetime arranges to stop the run before dom0 kills its disposable. A guest
// that lies about this can only end its own run early.
func (c *call) watchLifetime(untrustedSeconds int64) {
	const longest = 366 * 24 * 60 * 60
	if untrustedSeconds <= 0 || untrustedSeconds > longest {
		return
	}
	// The margin covers the disposable's boot, and the time to bring the work back.
	life := time.Duration(untrustedSeconds) * time.Second
	margin := min(life/4, 10*time.Minute)
	c.lifeWarning, c.lifeEnd = time.After(life-2*margin), time.After(life-margin)
}

func (c *call) attach() error {
	c.outputs = []*output{{stream: c.Stdout}, {stream: c.Stderr}}
	return c.Console.Attach(terminal.Peer{
		Stdin: input{c.Stdin}, Stdout: c.outputs[0], Stderr: c.outputs[1],
		Resize: func(size runproto.TerminalSize) { c.sendControl(runproto.ControlMessage{Resize: &size}) },
		Escape: func() { c.Signals <- syscall.SIGTERM }, AnswersQueries: true,
	})
}
