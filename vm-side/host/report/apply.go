package report

import (
	"context"
	"errors"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/store"
)

// Apply applies a run to the working tree, or to branch if that is not empty, and says what it did.
// Of a dry run it only returns the outcome.
func Apply(ctx context.Context, run *store.Run, branch string, options apply.Options, say Say) (outcome apply.Outcome, err error) {
	target, err := apply.Open(ctx, run)
	if err != nil {
		return outcome, err
	}
	defer target.Close()
	locate.SayRolledBack(target.RolledBack, say)
	if branch != "" {
		outcome, err = target.Branch(branch, options)
	} else {
		outcome, err = target.Files(options)
	}
	if err != nil {
		return outcome, err
	}
	SayIfCheckpoint(run, say)
	files := Count(len(outcome.Files), "file")
	switch {
	case options.DryRun:
		return outcome, nil
	case len(outcome.Conflicts) > 0:
		names := make([]string, len(outcome.Conflicts))
		for i, name := range outcome.Conflicts {
			names[i] = untrusted.Name(name)
		}
		return outcome, failure.Hint(errors.New("applied run "+run.ID+", with conflicts to resolve in:\n  "+strings.Join(names, "\n  ")),
			"where a file cannot hold markers, your version or the edited one stays; qubicle undo %s takes it all back", run.ID)
	case outcome.Commits > 0 || len(outcome.Refs) > 0:
		say("stored %s on the branch %s", Count(outcome.Commits, "commit"), untrusted.Name(branch))
		for _, ref := range outcome.Refs {
			say("also made %s", untrusted.Name(ref))
		}
	case outcome.HasRest:
		say("applied part of run %s: %s changed; qubicle apply %[1]s brings the rest, and qubicle undo %[1]s takes this part back", run.ID, files)
	case len(outcome.Files) > 0:
		say("applied run %s: %s changed; qubicle undo %[1]s takes it back", run.ID, files)
	case options.Chooser != nil:
		say("nothing of run %s was applied", run.ID)
	default:
		say("run %s has no changes to apply", run.ID)
	}
	if outcome.Warning != "" {
		say("warning: %s", outcome.Warning)
	}
	return outcome, nil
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
