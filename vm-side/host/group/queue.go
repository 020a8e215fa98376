package group

import (
	"context"
	"time"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/store"
)

// Qubes frees a disposable's memory a moment after its run has ended.
const pause, maxTriesAlone = time.Second, 10

// startInTurn waits for memory. Qubes answers a call for which it has none as it does one that policy
// forbids, but policy has allowed the group's first run.
func (g *group) startInTurn(ctx context.Context, index int) (string, error) {
	id, err := g.startQuietly(ctx, index)
	lacksMemory := func() bool {
		return g.queue != nil && err != nil && failure.Status(err, 0) == failure.Refused && ctx.Err() == nil
	}
	if !lacksMemory() {
		return id, err
	}
	g.sayWaiting.Do(func() {
		g.console.Say("Qubes has no memory for another disposable, so the other runs start as earlier ones end")
	})
	g.queue.Lock()
	defer g.queue.Unlock()
	for triesAlone := 0; lacksMemory() && triesAlone < maxTriesAlone; {
		time.Sleep(pause)
		live := g.countLive()
		id, err = g.startQuietly(ctx, index)
		for live > 0 && lacksMemory() && g.countLive() >= live {
			time.Sleep(pause)
		}
		if live == 0 {
			triesAlone++
		}
	}
	return id, err
}

func (g *group) countLive() (count int) {
	runs, _ := store.FindSeveral(g.spec.Member.Group.Name) // they may all have been dropped
	for _, run := range runs {
		if run.State == store.Running {
			count++
		}
	}
	return count
}
