package asker

import (
	"context"
	"strings"
	"sync"

	"qubicle/qrexec-services/approve"
)

// Grants remembers the scopes that the user approved "For this run". Each call has its own Grants.
// The zero value is ready to use.
type Grants struct {
	mu      sync.Mutex
	granted map[string]bool
	// pending has a channel for each scope with an unanswered question, and the answer closes it.
	// Other questions of that scope wait, because the answer may grant them too.
	pending map[string]chan struct{}
}

// Ask asks q, unless the user has granted scope for this run. It returns what decided ("grant" or
// "prompt") for the log, and the reason if the answer is no.
func (g *Grants) Ask(ctx context.Context, ask Asker, q approve.Question, scope ...string) (by string, refusal error) {
	key := strings.Join(scope, "\x00")
	for {
		granted, answered := g.begin(key)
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
	close(g.pending[key])
	delete(g.pending, key)
	return "prompt", refusal
}

// begin reports whether the scope is granted, and returns the channel of its pending question. If
// there is neither, it marks the scope as pending, and the caller must ask.
func (g *Grants) begin(key string) (granted bool, answered <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pending == nil {
		g.granted, g.pending = map[string]bool{}, map[string]chan struct{}{}
	}
	answered = g.pending[key]
	if answered == nil && !g.granted[key] {
		g.pending[key] = make(chan struct{})
	}
	return g.granted[key], answered
}
