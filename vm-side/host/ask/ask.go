// Package ask shows approval prompts on a machine that has no dom0. A question appears on the desktop,
// and waits on a socket for qubicle ui, qubicle approve or an attached terminal. The first answer counts.
package ask

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"qubicle/dom0/desktop"
	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/qrexec"
)

const (
	// approverSlot names the lock that qubicle approve holds while it runs.
	approverSlot = "approver"
	// maxCommandLine is the longest text, in bytes, that a notification shows in full.
	maxCommandLine = 1500
	// awayTimeout is how long a question waits for a user who is away from its run.
	awayTimeout = 10 * time.Minute
)

// Locally returns an Asker that prompts on this machine. After a refusal, further prompts
// from source are refused for a cool-down period.
func Locally(source string, person Person) asker.Asker {
	return func(ctx context.Context, q approve.Question) (approve.Answer, error) {
		p, err := prompt.Compose(qrexec.Local, q)
		if err != nil {
			return approve.Deny, err
		}
		return person.ask(ctx, source, p)
	}
}

// ErrAllowed is the cause with which to end a question that the user has settled in another way.
var ErrAllowed = errors.New("a new rule allows it")

// outcome is an answer that allows something, or else the reason for the refusal.
type outcome struct {
	answer approve.Answer
	err    error
}

func (person Person) ask(ctx context.Context, source string, p prompt.Prompt) (approve.Answer, error) {
	if person.Project != "" {
		p.Body = strings.TrimSpace(person.Label+" in "+untrusted.Name(person.Project)) + "\n" + p.Body
	}
	return prompt.Admit(source, func() (approve.Answer, error) {
		ctx, withdraw := context.WithCancel(ctx)
		defer withdraw()
		outcomes := make(chan outcome, 2)
		remove, err := offer(Question{Prompt: p, Run: person.Run, Asked: time.Now()}, outcomes)
		if err != nil {
			return approve.Deny, err
		}
		defer remove()
		if person.OnQuestions != nil {
			person.OnQuestions(1)
			defer person.OnQuestions(-1)
		}
		shown := make(chan struct{})
		go func() {
			defer close(shown)
			person.show(ctx, p, outcomes)
		}()
		answer, err := person.await(ctx, outcomes)
		withdraw()
		<-shown // the desktop has taken the prompt down
		return answer, err
	})
}

// show asks on the desktop, or else says where to answer. While qubicle approve runs, neither is needed.
func (person Person) show(ctx context.Context, p prompt.Prompt, outcomes chan<- outcome) {
	if lock.Held(lock.SlotPath(approverSlot, 0)) {
		return
	}
	answer, err := prompt.Show(ctx, desktop.Show, p)
	switch title := strings.TrimPrefix(p.Title, "Qubicle: "); {
	case errors.Is(err, prompt.ErrTimeout) || ctx.Err() != nil:
	case !errors.Is(err, prompt.ErrNobody):
		outcomes <- outcome{answer, err}
	case !person.Announce(title):
		outcomes <- outcome{approve.Deny, failure.Hint(err, "add a rule to the profile, or keep qubicle approve running in a terminal")}
	case person.Show != nil:
		person.Show(title + "\n" + p.Body)
	default:
		person.Say("%s\n%s\n%s", title, p.Body, Elsewhere)
	}
}

// Elsewhere says where a question can be answered.
const Elsewhere = "to answer, run qubicle approve in another terminal"

func (person Person) await(ctx context.Context, outcomes <-chan outcome) (approve.Answer, error) {
	limit := prompt.AnswerTimeout
	for timeout := time.After(limit); ; timeout, limit = time.After(awayTimeout-limit), awayTimeout {
		select {
		case o := <-outcomes:
			return o.answer, o.err
		case <-ctx.Done():
			if errors.Is(context.Cause(ctx), ErrAllowed) {
				return approve.Once, nil
			}
			return approve.Deny, context.Cause(ctx)
		case <-timeout:
			if limit == awayTimeout || person.IsAway == nil || !person.IsAway() {
				return approve.Deny, fmt.Errorf("nobody answered within %s", limit)
			}
		}
	}
}
