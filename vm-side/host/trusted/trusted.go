// Package trusted runs a command of the user's configuration, outside any sandbox.
package trusted

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

const timeout = 30 * time.Second

// Run runs argv with input on its stdin. It starts outside the project, and takes no program from there.
func Run(ctx context.Context, argv []string, project string, input []byte) error {
	path := trust.SearchPath(sandbox.UserPath, project)
	program := sandbox.LookPath(xdg.Expand(argv[0]), path)
	switch {
	case !filepath.IsAbs(program):
		return failure.Hint(fmt.Errorf("%s: command not found", untrusted.Name(argv[0])), "name it by its whole path; no folder of a project is searched")
	case trust.Writable(program, project):
		return failure.Hint(fmt.Errorf("%s lies in a project, where an agent can change it", untrusted.Name(program)), "move it out")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("it took longer than "+timeout.String()))
	defer cancel()
	var stderr process.Tail
	cmd := exec.CommandContext(ctx, program, argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = "/", append(os.Environ(), "PATH="+path, "PWD=/"), bytes.NewReader(input), &stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s: %w %s", untrusted.Name(argv[0]), cmp.Or(context.Cause(ctx), err), &stderr)
	}
	return nil
}
