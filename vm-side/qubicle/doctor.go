package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/probe"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
)

func doctorCommand() *cobra.Command {
	var asJSON, appArmor bool
	cmd := onProfile(&cobra.Command{
		Use:     "doctor",
		Short:   "Say which layers this machine can give, and how to mend the others",
		Long:    "Start each layer once, and say how to mend those that fail.\nThe exit status is 1 if the profile could not run.",
		Example: "  qubicle doctor\n  qubicle doctor --json",
	}, func(_ *cobra.Command, profile config.Profile) error {
		if appArmor {
			return printAppArmor()
		}
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		checkups, err := probe.Doctor(ctx, profile)
		if err != nil {
			return err
		}
		status := 0
		for _, c := range checkups {
			verdict := "ok"
			if !c.OK {
				verdict = "no"
				if c.Needed {
					status = 1
				}
			}
			if !asJSON {
				fmt.Printf("%-10s %-4s %s\n", c.Name, verdict,
					strings.ReplaceAll(untrusted.Text(c.Detail), "\n", "\n"+strings.Repeat(" ", 16)))
			}
		}
		if asJSON {
			err = untrusted.PrintJSON(os.Stdout, checkups)
		}
		return errors.Join(err, failure.WithStatus(status, nil))
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&appArmor, "apparmor", false, "only print an AppArmor profile for this installation")
	return cmd
}

func printAppArmor() error {
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return err
	}
	profile, err := sandbox.AppArmorProfile(filepath.Dir(guest))
	fmt.Print(profile)
	return err
}
