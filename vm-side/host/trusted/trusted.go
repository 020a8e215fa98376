// Package trusted prepares a command of the user's configuration, which runs outside any sandbox.
package trusted

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/internal/usercommand"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// Command starts outside Project, and takes no program from there.
type Command struct {
	Argv    []string
	Project string
	Input   []byte
	Timeout time.Duration
}

// Output returns at most limit bytes of what the command prints.
func (c Command) Output(limit int) ([]byte, error) {
	path := trust.SearchPath(sandbox.UserPath, c.Project)
	program := sandbox.LookPath(xdg.Expand(c.Argv[0]), path)
	switch {
	case !filepath.IsAbs(program):
		return nil, failure.Hint(fmt.Errorf("%s: command not found", untrusted.Name(c.Argv[0])), "install it, or name it by its whole path, with each argument as a word of its own; no folder of a project is searched")
	case trust.Writable(program, c.Project):
		return nil, failure.Hint(fmt.Errorf("%s lies in a project, where an agent can change it", untrusted.Name(program)), "move it out")
	}
	cmd := exec.Command(program, c.Argv[1:]...)
	cmd.Env, cmd.Stdin = append(os.Environ(), "PATH="+path, "PWD=/"), bytes.NewReader(c.Input)
	return usercommand.Output(cmd, c.Timeout, limit)
}
