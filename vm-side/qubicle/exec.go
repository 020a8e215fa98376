package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/sessions"
	"qubicle/vm-side/host/terminal"
)

func execCommand() *cobra.Command {
	var spec live.SessionSpec
	var bypass bool
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD...",
		Short: "Run one command on the project itself, in the sandbox",
		Long: `Run one command on the project itself, in the sandbox. This is the form for an
agent's tool runner. .git and held paths are read-only, and new held paths are
reported afterwards. Only qubicle run prevents them.

With --session, the sandbox stays for later commands, with its /tmp, home and
background processes, and git can commit there. qubicle stop NAME ends it.

With --bypass the command runs outside the sandbox, if a rule or a person
allows it. The exit statuses are those of qubicle run.`,
		Example:     "  qubicle exec -- go test ./...\n  qubicle exec --session dev -- git commit -am Fix\n  qubicle exec --bypass -- git fetch",
		Args:        needsCommand,
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, argv []string) error {
			if spec.Name != "" {
				spec.Profile = cmp.Or(spec.Profile, os.Getenv(plan.ProfileVariable))
				return sessions.Exec(spec, argv, terminal.Open(), prepareSession(cmd.Context(), spec.Workspace))
			}
			profile, err := plan.LoadProfile(spec.Profile)
			if err != nil {
				return err
			}
			project, err := find.ProjectFor(cmd.Context(), spec.Workspace)
			switch {
			case err != nil:
				return err
			case bypass:
				return inplace.ExecOutside(cmd.Context(), profile, project, argv, terminal.Open())
			}
			os.Setenv("PATH", inplace.SearchPath(project, spec.Workspace))
			return inplace.Exec(cmd.Context(), inplace.Options{Profile: profile, Project: project, Workspace: spec.Workspace, Argv: argv}, terminal.Open())
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &spec.Profile)
	addWorkspaceFlag(cmd, &spec.Workspace)
	cmd.Flags().StringVar(&spec.Name, "session", "", "run in the project's sandbox of this `NAME`, which starts on first use")
	cmd.Flags().BoolVar(&bypass, "bypass", false, "run outside the sandbox, after approval")
	cmd.MarkFlagsMutuallyExclusive("bypass", "session")
	cmd.MarkFlagsMutuallyExclusive("bypass", "workspace")
	return cmd
}

// prepareSession returns what has to happen before a session starts.
func prepareSession(ctx context.Context, access runproto.Access) func() error {
	return func() error {
		_, err := find.ProjectFor(ctx, access)
		return err
	}
}
