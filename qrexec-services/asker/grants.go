package asker

import (
	"context"
	"strings"
	"sync"

	"qubicle/qrexec-services/approve"
)

// Grants remembers "For this run". It belongs to one call and ends with it.
// The zero value is ready.
type Grants struct {
	mu      sync.Mutex
	granted map[string]bool
	// open has a channel for each scope that is being asked about, which is closed
	// with the answer. The next question of that scope may then need no asking.
	open map[string]chan struct{}
}

// Ask asks q, unless the person has granted scope for this run. It returns who
// decided, for the log, and the reason if the answer is no.
func (g *Grants) Ask(ctx context.Context, ask Asker, q approve.Question, scope ...string) (by string, refusal error) {
	key := strings.Join(scope, "\x00")
	for {
		granted, answered := g.claim(key)
		if granted {
			return "grant", nil
		}
		if answered == nil {
			break
		}
		select {
		case <-answered:
		case <-ctx.Done():
			return "prompt", context.Cause(ctx)
		}
	}
	answer, refusal := ask(ctx, q)
	g.mu.Lock()
	defer g.mu.Unlock()
	if refusal == nil && answer == approve.ForRun {
		g.granted[key] = true
	}
	close(g.open[key])
	delete(g.open, key)
	return "prompt", refusal
}

// claim returns a nil channel if it is now our turn to ask.
func (g *Grants) claim(key string) (granted bool, answered <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == nil {
		g.granted, g.open = map[string]bool{}, map[string]chan struct{}{}
	}
	answered = g.open[key]
	if answered == nil && !g.granted[key] {
		g.open[key] = make(chan struct{})
	}
	return g.granted[key], answered
}
