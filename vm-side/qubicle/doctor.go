package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/cgroup"
	"qubicle/vm-side/git"
	"qubicle/vm-side/outing"
	"qubicle/vm-side/probe"
	"qubicle/vm-side/sandbox"
)

type checkup struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Needed is set if the profile cannot run without it.
	Needed bool `json:"needed"`
}

func doctorCommand() *cobra.Command {
	var profileName string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Say which layers this machine can give, and how to mend the others",
		Long:    "Start each layer once, and say how to mend those that fail.\nThe exit status is 1 if the profile could not run.",
		Example: "  qubicle doctor\n  qubicle doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			profile, err := config.LoadProfile(profileName)
			if err != nil {
				return err
			}
			ctx, release := untilSignal(catchSignals())
			defer release()
			checkups, err := examine(ctx, profile)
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
		},
	}
	addProfileFlag(cmd, &profileName)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func examine(ctx context.Context, profile config.Profile) ([]checkup, error) {
	var checkups []checkup
	note := func(name string, needed bool, detail string, err error) {
		if err != nil {
			detail = err.Error()
		}
		checkups = append(checkups, checkup{name, err == nil, detail, needed})
	}
	version, err := git.CheckVersion(ctx)
	note("git", true, version, err)

	bench, err := probe.NewBench(profile)
	if err != nil {
		return nil, err
	}
	defer bench.Close()
	chosen := outing.Resolve(profile.Layer, profile.Image)
	for _, layer := range config.Layers()[1:] {
		took, err := bench.Try(ctx, layer)
		detail := fmt.Sprintf("ran true in %d ms", took.Milliseconds())
		if layer == string(chosen) {
			detail += "; the profile uses this layer"
		}
		note(layer, layer == string(chosen), detail, err)
	}

	err = nil
	if sandbox.Landlock() == 0 {
		err = failure.Hint(errors.New("this kernel has none, or only version 1; the sandbox works without it"),
			"use Linux 5.19 or later, with landlock in the kernel's lsm= option")
	}
	note("landlock", false, fmt.Sprintf("version %d", sandbox.Landlock()), err)
	method, err := tryLimits()
	local := chosen == config.Sandbox || chosen == config.Container
	note("limits", local && (profile.Memory > 0 || profile.Pids > 0), "memory and pids can be enforced by "+method, err)
	return checkups, context.Cause(ctx)
}

// tryLimits enforces limits on a process that does nothing.
func tryLimits() (method string, err error) {
	idle := exec.Command("cat")
	input, err := idle.StdinPipe()
	if err == nil {
		err = idle.Start()
	}
	if err != nil {
		return "", err
	}
	group, err := cgroup.Limits{Memory: 1 << 30, Pids: 100}.Enforce(idle.Process.Pid)
	err = errors.Join(err, input.Close(), idle.Wait())
	group.Close()
	return group.Method, err
}
