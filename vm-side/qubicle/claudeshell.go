package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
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
	spec := live.SessionSpec{Name: cmp.Or(os.Getenv("QUBICLE_SESSION"), "claude"), Profile: os.Getenv(plan.ProfileVariable)}
	prepare := prepareSession(context.Background(), spec.Workspace)
	match := savesFolder().FindStringSubmatch(args[0])
	if match == nil { // a hook or an MCP server
		return sessions.Exec(spec, []string{"bash", "-c", args[0]}, terminal.Open(), prepare)
	}
	// The sandbox cannot write that file, so it writes one of its own.
	saved := "/tmp/.qubicle-folder-" + rand.Text()
	if err := sessions.Exec(spec, []string{"bash", "-c", match[1] + " && pwd -P >| " + saved}, terminal.Open(), prepare); failure.Status(err, failure.Internal) != 0 {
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
