package main

import (
	"github.com/spf13/cobra"

	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/plan"
)

func execCommand() *cobra.Command {
	var profileName string
	var bypass bool
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD...",
		Short: "Run one command on the project itself, in the sandbox",
		Long: `Run one command on the project itself, in the sandbox. This is the form for an
agent's tool runner. .git and held paths are read-only, and new held paths are
reported afterwards. Only qubicle run prevents them.

With --bypass the command runs outside the sandbox, if a rule or a person
allows it. The exit statuses are those of qubicle run.`,
		Example:     "  qubicle exec -- go test ./...\n  qubicle exec --bypass -- git fetch",
		Args:        needsCommand,
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, argv []string) error {
			profile, err := plan.LoadProfile(profileName)
			if err != nil {
				return err
			}
			project, err := locate.ProjectToRun(cmd.Context())
			switch {
			case err != nil:
				return err
			case bypass:
				return inplace.ExecOutside(cmd.Context(), profile, project, argv)
			}
			return inplace.Exec(cmd.Context(), profile, project, argv, network.Connect)
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &profileName)
	cmd.Flags().BoolVar(&bypass, "bypass", false, "run outside the sandbox, after approval")
	return cmd
}
