package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/runner"
)

func pipeCommand() *cobra.Command {
	var profileName string
	var timeout config.Duration
	cmd := &cobra.Command{
		Use:   "pipe [flags] -- CMD...",
		Short: "Run a command on a tar from stdin, and print its work as a patch",
		Long: `Unpack a tar from stdin, run CMD on it in the sandbox, and print only the patch on
stdout. CMD's own output goes to stderr. This is the form for qvm-run --dispvm,
where it runs in the disposable itself. The exit statuses are those of qubicle run.`,
		Example:     "  git archive HEAD | qubicle pipe -- gofmt -w . | qubicle import",
		Args:        needsCommand,
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(_ *cobra.Command, argv []string) error {
			var layer config.Layer
			if os.Getenv("QREXEC_REMOTE_DOMAIN") != "" { // started by qvm-run, whatever this looks like
				layer = backend.Qubes
			}
			profile, err := broker.ProfileForCalls(profileName, layer)
			if err != nil {
				return err
			}
			profile.Timeout = cmp.Or(timeout, profile.Timeout)
			return runner.Pipe(profile, argv)
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &profileName)
	cmd.Flags().Var(&timeout, "timeout", "stop the command after this long, and print its work")
	return cmd
}
