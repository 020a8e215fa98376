package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// outcome is the result of every tool.
type outcome struct {
	Status int    `json:"exit_status"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// streams stand in for those of a command.
type streams struct{ stdout, stderr ends }

func (s *streams) say(format string, args ...any) {
	failure.Print(&s.stderr, "qubicle", fmt.Sprintf(format, args...))
}

// handle makes a tool of a function that writes what a command would print, and returns its error.
func handle[Input any](do func(context.Context, Input, *streams) error) mcp.ToolHandlerFor[Input, outcome] {
	return func(ctx context.Context, _ *mcp.CallToolRequest, untrustedInput Input) (*mcp.CallToolResult, outcome, error) {
		var out streams
		err := do(ctx, untrustedInput, &out)
		if refusal, ok := errors.AsType[refused](err); ok {
			return nil, outcome{}, refusal
		} else if err != nil {
			out.say("%v", err)
		}
		result := outcome{failure.Status(err, 1), out.stdout.String(), out.stderr.String()}
		return &mcp.CallToolResult{IsError: result.Status != 0}, result, nil
	}
}

// refused is the error for a call that has done nothing, and so has no outcome.
type refused struct{ error }

// kept is how much of each end of an output is returned.
const kept = 16 << 10

// ends keeps the start and the end of what is written to it.
type ends struct {
	mu         sync.Mutex
	start, end []byte
	total      int
}

func (e *ends) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	room := min(kept-len(e.start), len(p))
	e.start, e.end, e.total = append(e.start, p[:room]...), append(e.end, p[room:]...), e.total+len(p)
	e.end = e.end[max(0, len(e.end)-kept):]
	return len(p), nil
}

// String escapes what could act on the terminal of the agent's user.
func (e *ends) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	gap := ""
	if left := e.total - len(e.start) - len(e.end); left > 0 {
		gap = fmt.Sprintf("\n[%d bytes left out]\n", left)
	}
	return untrusted.Text(strings.ReplaceAll(string(e.start)+gap+string(e.end), "\r\n", "\n"))
}
