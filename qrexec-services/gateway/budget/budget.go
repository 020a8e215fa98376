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

// errMayFitLater means that only other requests' reservations are in the way.
var errMayFitLater = errors.New("the budget is reserved")

// Budget is safe for concurrent use.
type Budget struct {
	Limits
	// Name names the file, and Table is where the limits are set.
	Name, Table string
}

const (
	day = 24 * time.Hour
	// period is the precision with which the last day is counted.
	period = 10 * time.Minute
	// retryInterval is how often a waiting request looks for room, which any process can free.
	retryInterval = 50 * time.Millisecond
	// maxPending is far above the requests that all runs of a profile have in progress.
	maxPending = 1 << 14
)

// ledger is the content of the file.
type ledger struct {
	Runs map[string]spent `json:"runs"`
	// Periods has the tokens of all runs, by the Unix time at which each period ends.
	Periods map[int64]int64 `json:"periods"`
	// Pending has the reservations that can still be settled, by the file that each keeps locked.
	Pending map[string]pending `json:"pending,omitempty"`
}

type pending struct {
	Run    string `json:"run"`
	Tokens int64  `json:"tokens"`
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
	slot   *os.File
}

// Reserve counts a request before it is forwarded. It waits for room that requests in progress
// have reserved, in whichever run, because they usually use far less.
func (b *Budget) Reserve(ctx context.Context, run Run, cost Cost) (*Reservation, error) {
	for {
		r, err := b.tryReserve(run, cost)
		if !errors.Is(err, errMayFitLater) {
			return r, err
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (b *Budget) tryReserve(run Run, cost Cost) (*Reservation, error) {
	r := &Reservation{budget: b, run: run, period: time.Now().Truncate(period).Add(period).Unix()}
	err := b.update(func(l *ledger) (err error) {
		// A process that was killed has lost its lock, and its reservation stays spent.
		maps.DeleteFunc(l.Pending, func(slot string, _ pending) bool { return !lock.Held(slot) })
		r.Tokens, err = b.fit(l, run, cost)
		if err != nil {
			return err
		}
		r.slot, err = lock.Slot("budget."+b.Name, maxPending)
		if err != nil {
			return fmt.Errorf("cannot count the budget: %w", err)
		}
		used := l.Runs[run.Name]
		l.Runs[run.Name] = spent{used.Requests + 1, used.Tokens + r.Tokens, time.Now().Add(run.Kept)}
		l.Periods[r.period] += r.Tokens
		l.Pending[r.slot.Name()] = pending{run.Name, r.Tokens}
		return nil
	})
	if err != nil {
		r.slot.Close() // which may be nil
		return nil, err
	}
	return r, nil
}

// fit returns the tokens to reserve for a request.
func (b *Budget) fit(l *ledger, run Run, cost Cost) (tokens int64, err error) {
	if b.Requests > 0 && l.Runs[run.Name].Requests >= b.Requests {
		return 0, b.spentError("max_requests", fmt.Sprintf("this run has made its %d requests", b.Requests))
	}
	type limit struct {
		key, user string
		// used includes pending.
		allowed, used, pending int64
	}
	own := limit{key: "max_tokens", user: "this run has", allowed: b.Tokens, used: l.Runs[run.Name].Tokens}
	daily := limit{key: "max_tokens_per_day", user: "the last 24 hours have", allowed: b.TokensPerDay}
	for _, used := range l.Periods {
		daily.used += used
	}
	for _, p := range l.Pending {
		daily.pending += p.Tokens
		if p.Run == run.Name {
			own.pending += p.Tokens
		}
	}
	tokens = cost.Tokens + cost.Guess
	for _, limit := range []limit{own, daily} {
		switch left := limit.allowed - limit.used; {
		case limit.allowed == 0 || tokens <= left:
		case cost.Tokens+min(cost.Guess, 1) > left+limit.pending:
			return 0, b.spentError(limit.key, fmt.Sprintf("%s used %d of %d tokens, and this request could use %d", limit.user, limit.used, limit.allowed, tokens))
		case limit.pending > 0:
			err = errMayFitLater
		default:
			tokens = left
		}
	}
	return tokens, err
}

func (b *Budget) spentError(key, reason string) error {
	return fmt.Errorf("%w: %s; to go on, raise %s in %s", ErrSpent, reason, key, b.Table)
}

// Settle replaces the reserved tokens with those that were used. It must be called once.
func (r *Reservation) Settle(tokens int64) error {
	defer r.slot.Close()
	return r.budget.update(func(l *ledger) error {
		delete(l.Pending, r.slot.Name())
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
	current := ledger{map[string]spent{}, map[int64]int64{}, map[string]pending{}}
	maps.Copy(current.Runs, l.Runs)
	maps.Copy(current.Periods, l.Periods)
	maps.Copy(current.Pending, l.Pending)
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
