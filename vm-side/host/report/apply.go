package report

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/store"
)

// Apply applies a run to the working tree, or to branch if that is not empty, and says what it did.
func Apply(ctx context.Context, run *store.Run, branch string, options apply.Options, say Say) error {
	target, err := apply.Open(ctx, run)
	if err != nil {
		return err
	}
	defer target.Close()
	locate.SayRolledBack(target.RolledBack, say)
	var outcome apply.Outcome
	if branch != "" {
		outcome, err = target.Branch(branch, options)
	} else {
		outcome, err = target.Files(options)
	}
	if err != nil {
		return err
	}
	SayIfCheckpoint(run, say)
	switch {
	case len(outcome.Conflicts) > 0:
		names := make([]string, len(outcome.Conflicts))
		for i, name := range outcome.Conflicts {
			names[i] = untrusted.Name(name)
		}
		return failure.Hint(errors.New("applied run "+run.ID+", with conflicts to resolve in:\n  "+strings.Join(names, "\n  ")),
			"where a file cannot hold markers, your version or the edited one stays; qubicle undo %s takes it all back", run.ID)
	case outcome.Commits > 0 || len(outcome.Refs) > 0:
		say("stored %s on the branch %s", Count(outcome.Commits, "commit"), untrusted.Name(branch))
		for _, ref := range outcome.Refs {
			say("also made %s", untrusted.Name(ref))
		}
	case outcome.Files > 0:
		say("applied run %s: %s changed; qubicle undo %[1]s takes it back", run.ID, Count(outcome.Files, "file"))
	default:
		say("run %s has no changes to apply", run.ID)
	}
	if outcome.Warning != "" {
		say("warning: %s", outcome.Warning)
	}
	return nil
}

// SayIfCheckpoint tells the user if the run's Result is not its final state.
func SayIfCheckpoint(run *store.Run, say Say) {
	switch {
	case !run.Result.Checkpoint:
	case run.Selected == 0:
		say("this is the last checkpoint of run %s, not its final state", run.ID)
	case run.State == store.Running:
		say("this is %s@%d, a checkpoint of a run that is still going on", run.Label(), run.Selected)
	default:
		say("this is %s@%d, a checkpoint and not the run's final state", run.Label(), run.Selected)
	}
}

// CheckShown guards against an agent that changes its work between a person's diff and
// their apply. It refuses a fresh snapshot that they have not read, and warns about the
// result of a run that has ended since.
func CheckShown(run *store.Run, fresh bool, say Say) error {
	shown := run.Shown()
	switch {
	case shown == 0 || run.Result == nil || shown == run.Result.Number:
	case fresh:
		return failure.WithStatus(failure.Refused, failure.Hint(
			fmt.Errorf("nothing was applied, because run %s has changed since you read its diff", run.Label()),
			"qubicle apply %s@%d applies what you read; qubicle diff %[1]s shows the run as it is now", run.Label(), shown))
	case run.Selected == 0:
		say("warning: run %s has changed since you read the diff of %[1]s@%d", run.Label(), shown)
	}
	return nil
}
