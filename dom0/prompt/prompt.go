// Package prompt serves qubicle.Approve, the one place where dom0 parses another
// qube's bytes. It puts one question at a time to the person. Closing it,
// silence and every error are a refusal.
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
	// Silence is how long a prompt waits.
	Silence = 60 * time.Second
	// FirstMoment is too soon for an answer: that click was meant for something else.
	FirstMoment = 700 * time.Millisecond
	// coolDown keeps a source that was refused from asking again at once.
	coolDown = 5 * time.Second
	// maxWaiting prompts of one source can be in the queue.
	maxWaiting = 8
	// poll is how often the queue is tried.
	poll = 25 * time.Millisecond
)

// Prompt is what the person reads. Its text is plain, and every character of
// it is visible.
type Prompt struct {
	Title string `json:"title"`
	Body  string `json:"body"`
	// Lasting offers ForRun.
	Lasting bool `json:"lasting"`
}

// Answers returns the choices that p offers.
func (p Prompt) Answers() []approve.Answer {
	if p.Lasting {
		return []approve.Answer{approve.Once, approve.ForRun, approve.Deny}
	}
	return []approve.Answer{approve.Once, approve.Deny}
}

// A Screen shows a prompt until it is answered or ctx ends.
type Screen func(ctx context.Context, p Prompt) (approve.Answer, error)

// The reasons for a refusal.
var (
	ErrDenied      = errors.New("the person said no")
	ErrSilence     = fmt.Errorf("nobody answered within %s", Silence)
	ErrNobody      = errors.New("there is nobody to ask")
	ErrCoolingDown = fmt.Errorf("it was refused less than %s ago", coolDown)
	ErrTooMany     = errors.New("too many of its questions are waiting")
)

// Ask queues p on behalf of source. It returns Once or ForRun, or else Deny and the reason.
func Ask(ctx context.Context, screen Screen, source string, p Prompt) (approve.Answer, error) {
	queue := fmt.Sprintf("prompt-%.8x", sha256.Sum256([]byte(source)))
	refused := filepath.Join(xdg.Locks(), queue+".refused")
	// Checked on arrival only, so that each prompt in the queue gets its own answer.
	if info, err := os.Stat(refused); err == nil && time.Since(info.ModTime()).Abs() < coolDown {
		return approve.Deny, ErrCoolingDown
	}
	place, err := lock.Slot(queue, maxWaiting)
	if errors.Is(err, lock.ErrTaken) {
		return approve.Deny, ErrTooMany
	} else if err != nil {
		return approve.Deny, err
	}
	defer place.Close()
	turn, err := awaitTurn(ctx)
	if err != nil {
		return approve.Deny, err
	}
	defer turn.Close()

	answer, err := show(ctx, screen, p)
	if err != nil && !errors.Is(err, ErrNobody) {
		// A prompt that its asker withdrew counts too, or it could flash them without end.
		err = errors.Join(err, os.WriteFile(refused, nil, 0o600))
	}
	return answer, err
}

func awaitTurn(ctx context.Context) (*os.File, error) {
	for {
		if turn, err := lock.Slot("screen", 1); !errors.Is(err, lock.ErrTaken) {
			return turn, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(poll):
		}
	}
}

func show(ctx context.Context, screen Screen, p Prompt) (approve.Answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Silence, ErrSilence)
	defer cancel()
	for {
		shown := time.Now()
		switch answer, err := screen(ctx, p); {
		case ctx.Err() != nil:
			return approve.Deny, context.Cause(ctx)
		case err != nil:
			return approve.Deny, err
		case answer != approve.Once && (answer != approve.ForRun || !p.Lasting):
			return approve.Deny, ErrDenied
		case time.Since(shown) >= FirstMoment:
			return answer, nil
		}
	}
}
