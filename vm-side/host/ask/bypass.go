package ask

import (
	"context"
	"errors"
	"fmt"

	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// Bypass is a request to run one command outside the sandbox.
type Bypass struct {
	Argv         []string
	Program, Dir string
	Planted      bool
}

// Ask shows the request, and returns nil if the user allows it. A refusal starts a
// cool-down period for source.
func (q Bypass) Ask(ctx context.Context, source string, person Person) error {
	body := fmt.Sprintf("It will have all your keys, files and network.\n  program: %s\n  folder: %s\n  command: %s",
		untrusted.Name(q.Program), untrusted.Name(q.Dir), untrusted.Shell(q.Argv...))
	if q.Planted {
		body = "The agent may have written this program, or the repository that it runs in.\n" + body
	}
	if len(body) > maxCommandLine {
		return failure.Hint(errors.New("the command is too long to show in full"), "run it yourself")
	}
	_, err := person.ask(ctx, source, prompt.Prompt{Title: "Qubicle: run a command outside the sandbox?", Body: body})
	return err
}
