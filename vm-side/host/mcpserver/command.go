package mcpserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/sandbox"
)

// outcome is the result of every tool.
type outcome struct {
	Status int    `json:"exit_status"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// qubicle runs this program in the project. If ctx ends, it gets SIGTERM, which it passes on.
func (s Server) qubicle(ctx context.Context, stdin string, args ...string) (*mcp.CallToolResult, outcome, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, outcome{}, err
	}
	var stdout, stderr ends
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir, cmd.Env = s.Root, append(os.Environ(), "PATH="+sandbox.UserPath)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	if err := cmd.Run(); cmd.ProcessState == nil {
		return nil, outcome{}, err
	}
	result := outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	if ctx.Err() != nil {
		result.Status, result.Stderr = failure.Timeout, fmt.Sprintf("%squbicle: %v\n", result.Stderr, context.Cause(ctx))
	}
	return &mcp.CallToolResult{IsError: result.Status != 0}, result, nil
}

// kept is how much of each end of an output is returned.
const kept = 16 << 10

// ends keeps the start and the end of what is written to it.
type ends struct {
	start, end []byte
	total      int
}

func (e *ends) Write(p []byte) (int, error) {
	room := min(kept-len(e.start), len(p))
	e.start, e.end, e.total = append(e.start, p[:room]...), append(e.end, p[room:]...), e.total+len(p)
	e.end = e.end[max(0, len(e.end)-kept):]
	return len(p), nil
}

// String escapes what could act on the terminal of the agent's user.
func (e *ends) String() string {
	gap := ""
	if left := e.total - len(e.start) - len(e.end); left > 0 {
		gap = fmt.Sprintf("\n[%d bytes left out]\n", left)
	}
	return untrusted.Text(strings.ReplaceAll(string(e.start)+gap+string(e.end), "\r\n", "\n"))
}
