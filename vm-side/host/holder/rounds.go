package holder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/check"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// A headless agent gets each message in a further round in the same guest. So all rounds share
// one call to the gateway, and with it one budget, on every layer.

// failureLines is how much of a failed check's output the agent gets.
const failureLines = 100

// conversation has what a headless agent is still to be told.
type conversation struct {
	mu sync.Mutex
	// inRound has the messages of the round in progress, and inbox those for the next.
	inRound, inbox []string
	// setInbox stores both, so that none is lost if the run ends first.
	setInbox func([]string) error
	// isOver is set once there will be no further round. failures counts those that followed a failed check.
	isOver   bool
	failures int
}

// send reports whether the message has to wait for the end of the round.
func (h *holder) send(text string) (queued bool, _ error) {
	if err := h.run.AwaitStart(); err != nil {
		return false, err
	}
	if h.plan.IsInteractive {
		err := h.run.Exchange(h.run.Live(), runproto.Operation{Kind: runproto.OperationType, Text: text}, call.CollectTimeout, func(stream call.Watched) error {
			_, err := stream.ReadReply()
			return err
		})
		return false, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.plan.Again == nil:
		return false, failure.Hint(errors.New("the run's command has no terminal, and is no agent with resume_headless"), "once it has ended, send starts it again with the message on stdin")
	case h.isOver:
		return false, live.ErrEnded
	}
	if err := h.setInbox(slices.Concat(h.inRound, h.inbox, []string{text})); err != nil {
		return false, err
	}
	h.inbox = append(h.inbox, text)
	return true, nil
}

// nextRound is called whenever the command has succeeded. The user's messages come before a check.
func (h *holder) nextRound(id string) runproto.Operation {
	h.mu.Lock()
	if h.inRound != nil {
		h.inRound = nil
		_ = h.setInbox(h.inbox) // at worst a message is offered again
	}
	mayRetry := len(h.inbox) == 0 && h.failures+1 < h.spec.Rounds
	h.mu.Unlock()
	var feedback []string
	if mayRetry {
		feedback = h.checkRound(id)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures += len(feedback)
	if len(h.inbox) > 0 {
		h.console.Say("giving the agent your message")
	}
	messages := slices.Concat(feedback, h.inbox)
	h.inRound, h.inbox, h.isOver = h.inbox, nil, len(messages) == 0
	if h.isOver {
		return runproto.Operation{Kind: runproto.OperationRound}
	}
	return runproto.Operation{Kind: runproto.OperationRound, Argv: h.plan.Again, Text: strings.Join(messages, "\n\n") + "\n"}
}

// checkRound returns a message for the agent if its work fails the check, and it can go on.
func (h *holder) checkRound(id string) (feedback []string) {
	err := h.run.Snapshot()
	var run *store.Run
	if err == nil {
		run, err = h.check(h.run.Live(), id)
	}
	switch {
	case h.run.Live().Err() != nil:
	case err != nil:
		h.console.Say("there is no further round, because %v", err)
	case run.Check().Passed || report.ListingOf(run).Verdict() != "failed":
	case run.Usage != nil && slices.ContainsFunc(run.Usage.Refused, func(reason string) bool { return strings.Contains(reason, "the budget is spent") }):
		h.console.Say("there is no further round, because the budget is spent")
	default:
		v := run.Check()
		h.console.Say("the check has failed, so round %d of %d begins", h.failures+2, h.spec.Rounds)
		return []string{fmt.Sprintf("Your work has failed its check. The command %s ended with status %d, on a fresh copy of your files without the ignored ones. "+
			"Fix the cause, and do not weaken the tests. Its output ended with:\n\n%s",
			untrusted.Shell(v.Command...), v.Status, strings.Join(report.LastLines(run.CheckOutput(v), failureLines), "\n"))}
	}
	return nil
}

// checkResult checks the final result, unless the user has stopped the run.
func (h *holder) checkResult(id string) {
	ctx, release := terminal.UntilSignal(h.signals)
	defer release()
	if run, err := store.Find(id); h.stopped.Load() || err == nil && !run.LacksCheck() { // its last round may have been checked
		return
	} else if _, err := h.check(ctx, id); err != nil {
		h.console.Say("the work was not checked: %v", err)
	}
}

// check returns a view of the run that has the verdict on its newest result.
func (h *holder) check(ctx context.Context, id string) (*store.Run, error) {
	run, err := store.Find(id)
	if err != nil {
		return nil, err
	}
	if h.run.Live().Err() != nil { // a line of progress would disturb the command's output
		defer terminal.StartMeter(h.console.Progress, "checking the work", 0).Stop()
	}
	return run, run.Holding(ctx, func() error {
		_, err := check.Request{Env: h.spec.Env, NoSandbox: h.spec.NoSandbox}.Run(ctx, run)
		return err
	})
}

func (c *conversation) endConversation() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isOver = true
}
