package group

import (
	"context"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/store"
)

// Qubes frees a disposable's memory a moment after its run has ended.
const pause, longestPause, maxTriesAlone = time.Second, time.Minute, 10

// queue has the runs that wait for memory. Qubes answers a call for which it has none as it does
// one that policy forbids, but policy has allowed the group's first run.
type queue struct {
	// hasChecks is set if the memory of a run that ends belongs to its check.
	hasChecks bool
	// spare is a disposable that keeps memory for the checks of runs that are still live.
	spare backend.Guest

	turn sync.Mutex // guards the fields below
	// places is how many runs were busy at the first refusal, or 0 before that.
	places     int
	triesAlone int
}

// reserve starts the spare, if there is memory for it.
func (q *queue) reserve(ctx context.Context, profile config.Profile) {
	profile.DispVM = profile.CheckDispVM
	if spare, err := backend.StartDisposable(profile); err == nil {
		_, _ = spare.Connect(ctx, time.Duration(profile.ConnectTimeout)) // a check reports what is wrong
		q.spare = spare
	}
}

func (q *queue) release() {
	if q != nil && q.spare != nil {
		q.spare.End(false)
		q.spare = nil
	}
}

// startInTurn starts a run as soon as there is memory for it.
func (g *group) startInTurn(ctx context.Context, index int) (id string, err error) {
	q := g.queue
	isRefused := func() bool { return err != nil && failure.Status(err, 0) == failure.Refused && ctx.Err() == nil }
	if q == nil || !q.hasChecks {
		id, err = g.startQuietly(ctx, index)
		if q == nil || !isRefused() {
			return id, err
		}
	}
	q.turn.Lock()
	defer q.turn.Unlock()
	for wait := pause; ; wait = min(2*wait, longestPause) {
		for q.hasChecks && q.places > 0 && g.countBusy() >= q.places && ctx.Err() == nil {
			time.Sleep(pause)
		}
		id, err = g.startQuietly(ctx, index)
		busy := g.countBusy()
		if busy > 0 {
			q.triesAlone = 0
		} else {
			q.triesAlone, wait = q.triesAlone+1, pause
		}
		if !isRefused() || q.triesAlone >= maxTriesAlone {
			return id, err
		}
		if q.places == 0 {
			g.console.Say("Qubes has refused another disposable, probably for lack of memory, so the other runs start as earlier ones end")
			q.places = max(busy, 1)
			q.release()
		}
		for start := time.Now(); time.Since(start) < wait && g.countBusy() >= busy && ctx.Err() == nil; {
			time.Sleep(pause)
		}
		if g.countBusy() < busy {
			wait = pause / 2
		}
	}
}

// countBusy counts the runs that are live or being checked.
func (g *group) countBusy() (count int) {
	runs, _ := store.FindSeveral(g.spec.Member.Group.Name) // they may all have been dropped
	for _, run := range runs {
		if run.IsBusy() {
			count++
		}
	}
	return count
}
