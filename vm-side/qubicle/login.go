package main

import (
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/programs"
)

func loginCommand() *cobra.Command {
	var profileName string
	cmd := &cobra.Command{
		Use:   "login",
		Short: "Give the gateway a ChatGPT login of its own, for Codex",
		Long: `Log the gateway in to ChatGPT, with a code that you enter in any browser. The
login is apart from that of your own Codex, and never enters a guest.

The profile needs login = "chatgpt" under [profile.NAME.gateway.api.openai].
On Qubes OS, run this in the gateway qube.`,
		Example: "  qubicle login\n  qubicle login --profile codex",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			profile, err := plan.LoadProfile(profileName)
			if err != nil {
				return err
			}
			gateway, err := programs.Find(programs.Gateway)
			if err != nil {
				return err
			}
			return syscall.Exec(gateway, []string{programs.Gateway, "login", profile.Name}, os.Environ())
		},
	}
	addProfileFlag(cmd, &profileName)
	return cmd
}
