package runner

import (
	"cmp"
	"errors"
	"fmt"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/store"
)

// explain adds what the layer knows to the reason why a call has failed.
func (r *Run) explain(err error) error {
	switch {
	case errors.Is(err, call.ErrCut):
		return fmt.Errorf("the guest died: %v", r.guest.Explain()) //nolint:errorlint // its status is the guest's to choose
	case errors.Is(err, call.ErrSilent) && r.guest.Stderr() != "":
		return fmt.Errorf("%w\nits last error output: %s", err, r.guest.Stderr())
	}
	return err
}

// judge returns the state in which a run has ended, and an error that carries its exit status.
func (r *Run) judge(stored *store.Run, outcome call.Outcome, err error) (store.State, error) {
	timedOut, life := fmt.Errorf("the command timed out after %s", r.plan.Settings.Timeout), r.plan.Placement.Life
	switch {
	case err != nil && outcome.TimedOut:
		return store.Lost, failure.WithStatus(failure.Timeout, errors.Join(timedOut, err))
	case err != nil:
		return store.Lost, err
	case outcome.EndOfLife:
		return store.TimedOut, failure.WithStatus(failure.Timeout, failure.Hint(errors.New("the command was stopped, because "+life.Ending),
			"qubicle resume %s continues it; %s sets the limit", stored.Label(), life.Setting))
	case outcome.TimedOut:
		return store.TimedOut, failure.WithStatus(failure.Timeout, timedOut)
	case stored.IsIncomplete():
		err = errors.New("not all files came back, because " + stored.Result.Problem)
		if len(stored.Checkpoints) > 0 {
			err = failure.Hint(err, "a checkpoint may have them; qubicle show %s lists those", stored.Label())
		}
		return store.Finished, err
	case outcome.Problem != "":
		return store.Finished, failure.WithStatus(outcome.Status, errors.New(outcome.Problem))
	}
	return store.Finished, failure.WithStatus(outcome.Status, nil)
}

// isolation adds to the guest's report what the layer has provided.
func (r *Run) isolation(outcome call.Outcome) runproto.Isolation {
	return runproto.Isolation{Landlock: outcome.Isolation.Landlock, Qube: outcome.Isolation.Qube, Boundary: r.provided.Boundary, Limits: cmp.Or(r.provided.Limits, outcome.Isolation.Limits)}
}

// usage returns our own gateway's count or, if that is another qube, the guest's claim.
func (r *Run) usage(untrustedClaim usage.Report) *store.Usage {
	used := &store.Usage{Claimed: r.broker == nil}
	if used.Claimed {
		used.Add(untrustedClaim)
	} else {
		used.Report = r.broker.Used.Sum()
	}
	if len(used.Models)+len(used.Tools)+len(used.Refused) == 0 {
		return nil
	}
	return used
}
