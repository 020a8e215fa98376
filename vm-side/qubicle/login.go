package main

import (
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/vm-side/programs"
)

func loginCommand() *cobra.Command {
	return onProfile(&cobra.Command{
		Use:   "login",
		Short: "Give the gateway a ChatGPT login of its own, for Codex",
		Long: `Log the gateway in to ChatGPT, with a code that you enter in any browser. The
login is apart from that of your own Codex, and never enters a guest.

The profile needs login = "chatgpt" under [profile.NAME.gateway.api.openai].
On Qubes OS, run this in the gateway qube.`,
		Example: "  qubicle login\n  qubicle login --profile codex",
	}, func(_ *cobra.Command, profile config.Profile) error {
		gateway, err := programs.Find(programs.Gateway)
		if err != nil {
			return err
		}
		return syscall.Exec(gateway, []string{programs.Gateway, "login", profile.Name}, os.Environ())
	})
}
