package worktree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// ServeStaged runs in a sandbox, which has the workspace of qubicle exec. It reads a StagedRequest on stdin,
// and writes the index, the commits and the stashes to stdout, as a guest writes its work.
func ServeStaged() error {
	var request runproto.StagedRequest
	if err := frame.Read(os.Stdin, runproto.MaxRequest, &request); err != nil {
		return err
	}
	ctx, gitDir := context.Background(), runproto.Workspace+"/.git"
	c := Collection{Manifest: request.Manifest, Workspace: runproto.Workspace, Store: gitDir, Staged: true}
	store, err := c.createStore(ctx, "/tmp/git")
	if err != nil {
		return err
	}
	agent := git.UserAt(ctx, gitDir, c.Workspace)
	if err := agent.Run(nil, nil, "rev-parse", "--git-dir"); err != nil {
		return err
	}
	if err := git.CopyIndex(gitDir+"/index", "/tmp/index"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var work runproto.Work
	var reading sync.WaitGroup
	reading.Go(func() { work = c.readRefs(ctx, agent) })
	tree, err := agent.WithIndex("/tmp/index").With("GIT_OBJECT_DIRECTORY="+store.Objects()).Borrowing(gitDir+"/objects").
		Configured("core.splitIndex", "false").Output("write-tree", "--missing-ok")
	reading.Wait()
	work.Tree, work.Notes = tree, nil
	if err != nil { // the index has a conflict
		work.Tree, work.Stopped = c.Manifest.Tree, true
	}
	return c.send(store, work, os.Stdout)
}
