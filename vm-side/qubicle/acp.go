package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/acp"
	"qubicle/vm-side/host/attach"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

func acpCommand() *cobra.Command {
	var spec live.Spec
	cmd := &cobra.Command{
		Use:   "acp [flags] -- AGENT...",
		Short: "Let an editor talk to an agent in a run",
		Long: `Start a run of an agent that speaks the Agent Client Protocol, for the editor that has
started this command in the project. The agent can read, write and run nothing on the
editor's machine. Its work comes back for review, as that of any run.`,
		Example:     "  qubicle acp -- gemini --acp\n  qubicle acp --agent claude -- claude-agent-acp",
		Args:        cobra.MinimumNArgs(1),
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, argv []string) error {
			if terminal.Is(os.Stdin) || spec.Detach {
				return failure.Hint(errors.New("an editor starts this command, and talks to it on stdin and stdout"), "put it into the editor's settings for agents")
			}
			project, err := find.ProjectToRun(cmd.Context())
			if err != nil {
				return err
			}
			spec.Argv, spec.ForEditor, spec.Name = argv, true, cmp.Or(spec.Name, "editor-"+strings.ToLower(rand.Text()[:4]))
			if err := prepareRun(cmd, &spec); err != nil {
				return err
			}
			relay := &acp.Relay{Project: project.Root, Say: terminal.Say, Hint: fmt.Sprintf(
				"Qubicle: the agent works on a copy. `qubicle diff %s` shows its changes, `qubicle apply %[1]s` takes them, and `qubicle sync %[1]s` sends yours.", spec.Name)}
			return attach.Piped(spec, terminal.CatchSignals(), func(untrustedFromAgent io.Reader, toAgent io.WriteCloser) error {
				return relay.Run(os.Stdin, os.Stdout, untrustedFromAgent, toAgent)
			})
		},
	}
	cmd.Flags().SetInterspersed(false)
	addRunFlags(cmd, &spec)
	for _, name := range []string{"detach", "rounds"} {
		_ = cmd.Flags().MarkHidden(name) // which has no use here
	}
	return cmd
}
