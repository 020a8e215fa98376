// Package prompt serves qubicle.Approve, the only code in dom0 that parses a request from another
// qube. It shows the user one question at a time. Closing the prompt, a timeout and any error all
// deny the request.
package prompt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"qubicle/internal/lock"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
)

const (
	// AnswerTimeout is how long a prompt waits for an answer.
	AnswerTimeout = 60 * time.Second
	// MinAnswerTime is how long a prompt ignores approvals, since so early a click was meant for
	// another window.
	MinAnswerTime = 700 * time.Millisecond
	// retryDelay is how long a source must wait after a denial before it may ask again.
	retryDelay = 5 * time.Second
	// maxWaiting is how many prompts one source may have in the queue.
	maxWaiting = 8
	// pollInterval is how often a queued prompt checks whether the display is free.
	pollInterval = 25 * time.Millisecond
)

// Prompt is what the user reads. It is plain text, and all its characters are visible.
type Prompt struct {
	Title string `json:"title"`
	Body  string `json:"body"`
	// Lasting adds the answer ForRun to the choices.
	Lasting bool `json:"lasting"`
}

// Answers returns the choices that p offers.
func (p Prompt) Answers() []approve.Answer {
	if p.Lasting {
		return []approve.Answer{approve.Once, approve.ForRun, approve.Deny}
	}
	return []approve.Answer{approve.Once, approve.Deny}
}

// A Display shows a prompt until it is answered or ctx ends.
type Display func(ctx context.Context, p Prompt) (approve.Answer, error)

// The reasons for a refusal.
var (
	ErrDenied         = errors.New("the person said no")
	ErrTimeout        = fmt.Errorf("nobody answered within %s", AnswerTimeout)
	ErrNobody         = errors.New("there is nobody to ask")
	ErrRecentlyDenied = fmt.Errorf("it was refused less than %s ago", retryDelay)
	ErrTooMany        = errors.New("too many of its questions are waiting")
)

// Ask queues p on behalf of source. It returns Once or ForRun, or else Deny and the reason.
func Ask(ctx context.Context, display Display, source string, p Prompt) (approve.Answer, error) {
	return Admit(source, func() (approve.Answer, error) { return Show(ctx, display, p) })
}

// Admit calls ask, unless source has just been refused or has too many questions waiting.
func Admit(source string, ask func() (approve.Answer, error)) (approve.Answer, error) {
	queue := fmt.Sprintf("prompt-%.8x", sha256.Sum256([]byte(source)))
	refused := filepath.Join(xdg.Locks(), queue+".refused")
	// This is checked only on arrival, so that a denial does not cancel the prompts already queued.
	if info, err := os.Stat(refused); err == nil && time.Since(info.ModTime()).Abs() < retryDelay {
		return approve.Deny, ErrRecentlyDenied
	}
	slot, err := lock.Slot(queue, maxWaiting)
	if errors.Is(err, lock.ErrTaken) {
		return approve.Deny, ErrTooMany
	} else if err != nil {
		return approve.Deny, err
	}
	defer slot.Close()
	answer, err := ask()
	if err != nil && !errors.Is(err, ErrNobody) {
		// A withdrawn prompt counts as denied, or a qube could keep opening and closing prompts.
		err = errors.Join(err, os.WriteFile(refused, nil, 0o600))
	}
	return answer, err
}

func lockDisplay(ctx context.Context) (*os.File, error) {
	for {
		if displayLock, err := lock.Slot("screen", 1); !errors.Is(err, lock.ErrTaken) {
			return displayLock, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}

// Show waits until no other prompt is on the display, and shows p.
func Show(ctx context.Context, display Display, p Prompt) (approve.Answer, error) {
	displayLock, err := lockDisplay(ctx)
	if err != nil {
		return approve.Deny, err
	}
	defer displayLock.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, AnswerTimeout, ErrTimeout)
	defer cancel()
	for {
		shown := time.Now()
		switch answer, err := display(ctx, p); {
		case ctx.Err() != nil:
			return approve.Deny, context.Cause(ctx)
		case err != nil:
			return approve.Deny, err
		case answer != approve.Once && (answer != approve.ForRun || !p.Lasting):
			return approve.Deny, ErrDenied
		case time.Since(shown) >= MinAnswerTime:
			return answer, nil
		}
	}
}
