package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/claudehooks"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/sessions"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
)

// shellProgram is the name under which this program serves as CLAUDE_CODE_SHELL_PREFIX.
const shellProgram = "qubicle-shell"

// savesFolder ends each of Claude Code's commands. It reads that file to learn where the next one starts.
var savesFolder = pattern.Lazy(`(?s)^(.*) && pwd -P >\| (/[^\s'"]+|'/[^']+')$`)

// actAsShell runs its one argument with bash, in a session. It returns an error that carries the exit status.
func actAsShell(args []string) error {
	if len(args) != 1 {
		return failure.Hint(errors.New(shellProgram+" takes one argument, a line for bash"), "set CLAUDE_CODE_SHELL_PREFIX to %s, with nothing after it", shellProgram)
	}
	spec := live.SessionSpec{Name: cmp.Or(os.Getenv("QUBICLE_SESSION"), "claude"), Profile: os.Getenv(plan.ProfileVariable), ForClaude: true}
	prepare := prepareSession(context.Background(), spec.Workspace)
	match := savesFolder().FindStringSubmatch(args[0])
	if match == nil { // a hook or an MCP server
		env := process.EnvOnly(os.Environ(), "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")
		return failClosed(args[0], sessions.Exec(spec, []string{"bash", "-c", args[0]}, env, terminal.Open(), prepare))
	}
	// The sandbox cannot write that file, so it writes one of its own.
	saved := "/tmp/.qubicle-folder-" + rand.Text()
	if err := sessions.Exec(spec, []string{"bash", "-c", match[1] + " && pwd -P >| " + saved}, nil, terminal.Open(), prepare); failure.Status(err, failure.Internal) != 0 {
		return err
	}
	reader, _, err := sessions.Start(spec, sandbox.Program{Argv: []string{"sh", "-c", `head -c 4096 "$0" && rm "$0"`, saved}}, prepare)
	if err != nil {
		return err
	}
	defer reader.Close()
	reader.OnNotice = func(text string) { terminal.Say("%s", text) }
	untrustedFolder, _ := io.ReadAll(io.LimitReader(reader.Stdout, unix.PathMax)) // the command may have exited before it wrote one
	_, _ = reader.Wait()
	// Claude Code's own tools work in that folder, and the next command would get it as its project.
	folder := strings.TrimSuffix(string(untrustedFolder), "\n")
	here, _ := unix.Getwd() // a folder that is gone has no session
	session := store.FindSession(here, spec.Name)
	if session == nil || session.Reload() != nil || !fsutil.Within(folder, string(session.Project)) || fsutil.Real(folder) != folder {
		return nil
	}
	return os.WriteFile(strings.Trim(match[2], "'"), []byte(folder+"\n"), 0o600)
}

// failClosed makes a guard hook block its tool if it fails in the session. Claude Code goes on after any status but this one.
func failClosed(line string, err error) error {
	const blocks = 2
	status := failure.Status(err, failure.Internal)
	if status == 0 || status == blocks {
		return err
	}
	here, _ := project.Find(context.Background(), ".") // the user's own settings apply anywhere
	if !claudehooks.Find(here.Root).IsGuard(line) {
		return err
	}
	return failure.WithStatus(blocks, errors.Join(err, failure.Hint(fmt.Errorf("the hook %s ended with status %d in the session, so it blocks this", untrusted.Name(line), status),
		"name what it needs in read_only or env, and restart the session with qubicle stop")))
}
