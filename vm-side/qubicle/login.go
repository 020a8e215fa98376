package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/gateway"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/terminal"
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
			g, err := gateway.New(profile, os.Getenv)
			if err != nil {
				return err
			}
			if g.Login() == nil {
				return failure.Hint(fmt.Errorf("the profile %s uses no login", profile.Name),
					`in %s, add login = "chatgpt" under [profile.%s.gateway.api.openai]`, profile.File().Path, profile.Name)
			}
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			err = g.Login().Create(ctx, func(page, untrustedCode string) {
				fmt.Printf("Open %s and enter the code %s\n", page, untrusted.Line(untrustedCode))
			})
			if err == nil {
				terminal.Say("logged in; to log out, delete %s", g.Login().Path())
			}
			return err
		},
	}
	addProfileFlag(cmd, &profileName)
	return cmd
}
