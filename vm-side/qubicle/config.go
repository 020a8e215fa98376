package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/settings"
	"qubicle/vm-side/host/terminal"
)

// effectiveConfig is public, as qubicle config --json prints it.
type effectiveConfig struct {
	// File is empty if there is none.
	File     string             `json:"file"`
	Profile  string             `json:"profile"`
	ChosenBy string             `json:"chosen_by"`
	Settings []settings.Setting `json:"settings"`
}

func configCommand() *cobra.Command {
	var asJSON bool
	cmd := onProfile(&cobra.Command{
		Use:     "config",
		Short:   "Print the settings that apply in this folder, and where each comes from",
		Example: "  qubicle config\n  qubicle config --profile web --json",
	}, func(cmd *cobra.Command, profile config.Profile) error {
		effective := effectiveConfig{Profile: profile.Name, ChosenBy: "--profile", Settings: settings.Of(profile)}
		if !cmd.Flags().Changed("profile") {
			_, effective.ChosenBy = plan.ChooseProfile(profile.File())
		}
		if fsutil.Exists(profile.File().Path) {
			effective.File = profile.File().Path
		}
		if asJSON {
			return untrusted.PrintJSON(os.Stdout, effective)
		}
		fmt.Printf("# file: %s\n# profile: %s, chosen by %s\n", untrusted.Name(cmp.Or(effective.File, "none")), profile.Name, untrusted.Line(effective.ChosenBy))
		for _, setting := range effective.Settings {
			from := "default"
			if len(setting.From) > 0 {
				from = "[profile." + strings.Join(setting.From, "] and [profile.") + "]"
			}
			fmt.Printf("%-44s # %s\n", untrusted.Line(setting.Key+" = "+settings.Inline(setting.Value)), from)
		}
		if backend.Choose(profile).OtherQubes {
			terminal.Say("the gateway and the vault are other qubes, and read their tables from their own files")
		}
		return nil
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
