package approve

import (
	"context"
	"strings"
	"sync"

	"qubicle/dom0/prompt"
)

// Grants remembers "For this run". It belongs to one call and ends with it.
// The zero value is ready.
type Grants struct {
	mu      sync.Mutex // is held while a question is open, so that the next one sees its answer
	granted map[string]bool
}

// Ask asks q, unless the person has granted scope for this run. It returns who
// decided, for the log, and the reason if the answer is no.
func (g *Grants) Ask(ctx context.Context, ask Asker, q Question, scope ...string) (by string, refusal error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := strings.Join(scope, "\x00")
	if g.granted[key] {
		return "grant", nil
	}
	answer, refusal := ask(ctx, q)
	if refusal == nil && answer == prompt.ForRun {
		if g.granted == nil {
			g.granted = map[string]bool{}
		}
		g.granted[key] = true
	}
	return "person", refusal
}
