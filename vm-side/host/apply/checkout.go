package apply

import (
	"context"
	"fmt"
	"path/filepath"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// ChooseFolder makes the checkout around dir the run's Folder. It must be one of the run's repository.
func ChooseFolder(ctx context.Context, run *store.Run, dir string) error {
	if !fsutil.Exists(dir) {
		return failure.Hint(fmt.Errorf("there is no folder %s", untrusted.Name(dir)), "git worktree add makes another checkout")
	}
	p, err := project.Find(ctx, dir)
	if err != nil {
		return err
	}
	if p.Root != string(run.Project) && (p.GitDir == "" || p.Repository() != repositoryOf(ctx, run)) {
		return failure.Hint(fmt.Errorf("%s is no checkout of the repository of run %s", untrusted.Name(p.Root), run.ID),
			"git worktree list shows those; for another repository, use qubicle diff %s | qubicle import", run.ID)
	}
	run.Folder = p.Root
	return nil
}

// repositoryOf also knows the repository of a run that has not recorded it, while its project exists.
func repositoryOf(ctx context.Context, run *store.Run) string {
	if run.Repository != "" {
		return string(run.Repository)
	}
	p, _ := project.At(ctx, string(run.Project))
	return p.Repository()
}

// ChooseAnyFolder is for a command that needs only the run's repository. If the run's own checkout is
// gone, it takes the current one, or else the main one.
func ChooseAnyFolder(ctx context.Context, run *store.Run) {
	if run.IsStranded() && !fsutil.Exists(run.Folder) && ChooseFolder(ctx, run, ".") != nil {
		_ = ChooseFolder(ctx, run, filepath.Dir(string(run.Repository))) // Open reports a run that has none
	}
}
