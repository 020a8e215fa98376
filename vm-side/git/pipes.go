package git

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// slowCommand is how long git may run before we look for a reason.
const slowCommand = 5 * time.Second

// watchForPipes calls stop if git is slow and the working tree has a named pipe
// where git reads a file. Git would wait on that forever, and a sandbox can make one.
func watchForPipes(ctx context.Context, workTree string, stop context.CancelCauseFunc) {
	for wait := slowCommand; ; wait *= 2 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		_ = filepath.WalkDir(workTree, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type() == fs.ModeNamedPipe && readByGit(path[len(workTree):]) {
				stop(failure.Hint(fmt.Errorf("git is waiting, and %s is a named pipe where git expects a file", untrusted.Name(path)), "delete it"))
			}
			return ctx.Err()
		})
	}
}

func readByGit(path string) bool {
	name := filepath.Base(path)
	return strings.HasPrefix(name, ".git") || name == "HEAD" || name == "commondir" || strings.Contains(path, "/.git/")
}
