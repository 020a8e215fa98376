package report

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// Apply applies a run to the working tree, or to branch if that is not empty, and says what it did.
// Of a dry run it only returns the outcome.
func Apply(ctx context.Context, run *store.Run, branch string, options apply.Options, say Say) (outcome apply.Outcome, err error) {
	if branch != "" {
		apply.ChooseAnyFolder(ctx, run)
	}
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
	if run.IsIncomplete() {
		outcome.Warnings = append(outcome.Warnings, "not all of this run's files came back; qubicle show "+run.ID+" says why")
	}
	if check := run.Check(); check != nil && !check.Passed {
		outcome.Warnings = append(outcome.Warnings, "this work has not passed its check")
	} else if check == nil && len(run.Checks) > 0 {
		outcome.Warnings = append(outcome.Warnings, "this work has changed since it was checked")
	}
	if len(outcome.Files) > 0 {
		sayWhere(run, outcome.Branch, say)
	}
	files := Count(len(outcome.Files)-outcome.Renamed, "file")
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
	case branch != "" && outcome.Branch != "":
		say("stored %s on the branch %s", Count(outcome.Commits, "commit"), untrusted.Name(branch))
		if outcome.Replaced > 0 {
			say("that replaced %s; qubicle undo %s brings the branch back", Count(outcome.Replaced, "commit"), run.ID)
		}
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
	for _, warning := range outcome.Warnings {
		say("warning: %s", warning)
	}
	return outcome, nil
}

// sayWhere tells the user if the files go to another folder than the current one, or onto another branch than the run's.
func sayWhere(run *store.Run, branch string, say Say) {
	if cwd, _ := os.Getwd(); !fsutil.Within(fsutil.Real(cwd), run.Folder) {
		say("the files go to %s", untrusted.Name(run.Folder))
	}
	if run.Follows != "" && branch != string(run.Follows) {
		say("run %s began on %s, and the files go onto %s", run.ID, project.ShortName(run.Follows), cmp.Or(nameIfAny(exact.String(branch)), "a detached HEAD"))
	}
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
	if run.Result.Checkpoint && run.IsIncomplete() {
		say("the checkpoint is incomplete, because %s", run.Result.Problem)
	}
}
