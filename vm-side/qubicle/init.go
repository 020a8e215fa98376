package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/hosts"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/propose"
	"qubicle/vm-side/host/terminal"
)

func initCommand() *cobra.Command {
	var name string
	var allow, include, copied []string
	var yes bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Propose a profile for this project, and add it to your configuration",
		Long: `Propose caches, a set-up command and package hosts for this project, from the
files that it has and from the settings of your own tools. Nothing is written
until you agree, and nothing is written to the project.

An agent can edit the project, so a host that only the project names needs an
answer of its own, or --allow. So does an ignored file that lies among the
source, or --include, and a tool's settings that name your own sources of
packages, or --copy. --yes accepts none of these.`,
		Example: "  qubicle init\n  qubicle init --yes --profile shop --allow packages.example.com",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			project, err := find.ProjectToRun(cmd.Context())
			if err != nil {
				return err
			}
			c, err := plan.LoadConfig()
			if err != nil {
				return err
			}
			proposal, err := propose.New(ctx, c, project.Root, name)
			if err != nil {
				return err
			}
			for _, entry := range allow {
				if _, err := hosts.ParseRule(entry); err != nil {
					return fmt.Errorf("--allow: %w", err)
				}
				proposal.Accept(entry)
			}
			for _, name := range include {
				if err := new(config.ProjectPath).UnmarshalText([]byte(name)); err != nil {
					return fmt.Errorf("--include: %w", err)
				}
				proposal.AcceptFile(name)
			}
			for _, name := range copied {
				if err := proposal.AcceptCopy(name); err != nil {
					return fmt.Errorf("--copy: %w", err)
				}
			}
			showProposal(proposal)
			if !yes {
				if err := agreeTo(ctx, proposal); err != nil {
					return err
				}
			}
			path, err := proposal.Write()
			if err == nil {
				terminal.Say("added the profile %s to %s", proposal.Name, untrusted.Name(path))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&name, "profile", "", "the `NAME` of the new profile; by default, that of the project's folder")
	cmd.Flags().StringArrayVar(&allow, "allow", nil, "also allow `HOST`; may be repeated")
	cmd.Flags().StringArrayVar(&include, "include", nil, "also send the ignored file at `PATH`, from the project's top; may be repeated")
	cmd.Flags().StringArrayVar(&copied, "copy", nil, "also copy the file at `~/PATH` into the guest's home folder; may be repeated")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "write the profile without asking")
	return cmd
}

func showProposal(p *propose.Proposal) {
	if len(p.Found) == 0 {
		terminal.Say("found no files of a known build tool at the project's top")
	} else {
		terminal.Say("found %s", untrusted.Line(strings.Join(p.Found, ", ")))
	}
	fmt.Print(untrusted.Text(p.Text()))
	for _, note := range p.Notes {
		terminal.Say("%s", note)
	}
	if steps := p.StepsElsewhere(); steps != "" {
		fmt.Print("\n" + steps)
	}
}

// agreeTo asks about each host that only the project names and each file on offer, and then about the whole.
func agreeTo(ctx context.Context, p *propose.Proposal) error {
	agrees := func(question string) (bool, error) {
		answer, err := terminal.Ask(ctx, question+" [y/N] ")
		if errors.Is(err, io.EOF) {
			err = failure.Hint(errors.New("there was no answer, and nothing was written"), "run it in a terminal, or give --yes")
		}
		return answer == "y" || answer == "yes", err
	}
	fmt.Println()
	hosts := p.ProjectHosts
	for _, host := range hosts {
		yes, err := agrees(fmt.Sprintf("Only %s names %s, and an agent can edit that file. Allow this host?", untrusted.Name(host.File), host.Entry))
		if err != nil {
			return err
		} else if yes {
			p.Accept(host.Entry)
		}
	}
	if len(p.ProjectHosts) < len(hosts) {
		fmt.Print(p.StepsElsewhere())
	}
	for _, name := range p.Ignored {
		yes, err := agrees(fmt.Sprintf("%s is ignored, but lies among the source. Send it, so that an agent can read it?", untrusted.Name(name)))
		if err != nil {
			return err
		} else if yes {
			p.AcceptFile(name)
		}
	}
	for _, file := range p.Sources {
		yes, err := agrees(file.Name + " says where packages come from. Send it and its folders to every run, with any password that it holds now or later?")
		if err == nil && yes {
			err = p.AcceptCopy(file.Name)
		}
		if err != nil {
			return err
		}
	}
	yes, err := agrees(fmt.Sprintf("Add this to %s?", untrusted.Name(config.Paths()[0])))
	if err == nil && !yes {
		err = errors.New("nothing was written")
	}
	return err
}
