// Package budget limits the requests and tokens of one API of one profile. The counts are in
// a locked file, because a guest can always call the gateway again.
package budget

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
)

// Limits are the profile's keys. Zero is no limit.
type Limits struct{ Requests, Tokens, TokensPerDay int64 }

// Run is the owner of a budget.
type Run struct {
	Name string
	// Kept is how long its counts outlive its last request.
	Kept time.Duration
}

// Cost is the most that a request can use.
type Cost struct {
	Tokens int64
	// Guess is added as far as the budget has room. It is for output that the request does not limit.
	Guess int64
}

// ErrSpent means that the budget has no room for a request.
var ErrSpent = errors.New("the budget is spent")

// Budget is safe for concurrent use.
type Budget struct {
	Limits
	// Name names the file, and Table is where the limits are set.
	Name, Table string

	mu sync.Mutex
	// pending counts this process's reservations. settled is closed when one of them ends.
	pending int
	settled chan struct{}
}

const (
	day = 24 * time.Hour
	// period is the precision with which the last day is counted.
	period = 10 * time.Minute
)

// ledger is the content of the file.
type ledger struct {
	Runs map[string]spent `json:"runs"`
	// Periods has the tokens of all runs, by the Unix time at which each period ends.
	Periods map[int64]int64 `json:"periods"`
}

type spent struct {
	Requests int64     `json:"requests"`
	Tokens   int64     `json:"tokens"`
	Expires  time.Time `json:"expires"`
}

// Reservation counts as spent until it is settled, also if this process is killed.
type Reservation struct {
	// Tokens is the amount that was reserved.
	Tokens int64
	budget *Budget
	run    Run
	period int64
}

// Reserve counts a request before it is forwarded. If there is no room while other requests
// are in progress, it waits, because they usually use far less than they have reserved.
func (b *Budget) Reserve(ctx context.Context, run Run, cost Cost) (*Reservation, error) {
	for {
		r, mayFitLater, err := b.tryReserve(run, cost)
		if mayFitLater == nil {
			return r, err
		}
		select {
		case <-mayFitLater:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (b *Budget) tryReserve(run Run, cost Cost) (r *Reservation, mayFitLater <-chan struct{}, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.settled == nil {
		b.settled = make(chan struct{})
	}
	r = &Reservation{Tokens: cost.Tokens + cost.Guess, budget: b, run: run, period: time.Now().Truncate(period).Add(period).Unix()}
	err = b.update(func(l *ledger) error {
		used := l.Runs[run.Name]
		if b.Requests > 0 && used.Requests >= b.Requests {
			return b.spentError("max_requests", fmt.Sprintf("this run has made its %d requests", b.Requests))
		}
		var today int64
		for _, tokens := range l.Periods {
			today += tokens
		}
		for _, limit := range []struct {
			key, user     string
			allowed, used int64
		}{{"max_tokens", "this run has", b.Tokens, used.Tokens}, {"max_tokens_per_day", "the last 24 hours have", b.TokensPerDay, today}} {
			left := limit.allowed - limit.used
			switch {
			case limit.allowed == 0 || r.Tokens <= left:
			case b.pending > 0:
				mayFitLater = b.settled
				return ErrSpent
			case cost.Tokens < left:
				r.Tokens = left
			default:
				return b.spentError(limit.key, fmt.Sprintf("%s used %d of %d tokens, and this request could use %d", limit.user, limit.used, limit.allowed, r.Tokens))
			}
		}
		l.Runs[run.Name] = spent{used.Requests + 1, used.Tokens + r.Tokens, time.Now().Add(run.Kept)}
		l.Periods[r.period] += r.Tokens
		return nil
	})
	if err != nil {
		return nil, mayFitLater, err
	}
	b.pending++
	return r, nil, nil
}

func (b *Budget) spentError(key, reason string) error {
	return fmt.Errorf("%w: %s; to go on, raise %s in %s", ErrSpent, reason, key, b.Table)
}

// Settle replaces the reserved tokens with those that were used. It must be called once.
func (r *Reservation) Settle(tokens int64) error {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending--
	close(b.settled)
	b.settled = make(chan struct{})
	if tokens == r.Tokens {
		return nil
	}
	return b.update(func(l *ledger) error {
		used := l.Runs[r.run.Name]
		l.Runs[r.run.Name] = spent{used.Requests, max(0, used.Tokens+tokens-r.Tokens), time.Now().Add(r.run.Kept)}
		l.Periods[r.period] = max(0, l.Periods[r.period]+tokens-r.Tokens)
		return nil
	})
}

// update saves the ledger unless change fails.
func (b *Budget) update(change func(*ledger) error) error {
	dir := filepath.Join(xdg.State(), "budgets")
	path := filepath.Join(dir, b.Name+".json")
	broken := func(err error) error {
		return fmt.Errorf("cannot count the budget: %w; mend %s where the gateway runs, or delete it to start from zero", err, path)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return broken(err)
	}
	held, err := lock.Wait(dir)
	if err != nil {
		return broken(err)
	}
	defer held.Close()
	var l ledger
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &l)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return broken(err)
	}
	current := ledger{map[string]spent{}, map[int64]int64{}}
	maps.Copy(current.Runs, l.Runs)
	maps.Copy(current.Periods, l.Periods)
	maps.DeleteFunc(current.Runs, func(_ string, s spent) bool { return time.Now().After(s.Expires) })
	maps.DeleteFunc(current.Periods, func(end, _ int64) bool { return time.Since(time.Unix(end, 0)) > day })
	if err := change(&current); err != nil {
		return err
	}
	data, _ = json.Marshal(current) // it holds only names, numbers and times
	if err := fsutil.WriteAtomic(path, data); err != nil {
		return broken(err)
	}
	return nil
}
