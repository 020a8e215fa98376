package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/ask"
	"qubicle/vm-side/inplace"
	"qubicle/vm-side/launch"
	"qubicle/vm-side/links"
	"qubicle/vm-side/terminal"
	"qubicle/vm-side/trust"
	"qubicle/vm-side/workspace"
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
			profile, err := config.LoadProfile(profileName)
			if err != nil {
				return err
			}
			project, err := openProjectToRun(cmd.Context())
			switch {
			case err != nil:
				return err
			case bypass:
				return execOutside(cmd.Context(), profile, project, argv)
			}
			return execInside(cmd.Context(), profile, project, argv)
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &profileName)
	cmd.Flags().BoolVar(&bypass, "bypass", false, "run outside the sandbox, after approval")
	return cmd
}

func execInside(ctx context.Context, profile config.Profile, project workspace.Project, argv []string) error {
	// From here on, the project's folders can hold programs that the command wrote.
	os.Setenv("PATH", trust.SearchPath(os.Getenv("PATH"), project.Root))
	plan, err := launch.NewPlan(profile, argv)
	if err != nil {
		return err
	}
	plan.Job.Setup = nil // it prepares a fresh copy, and this is none
	guard, err := inplace.NewGuard(ctx, project, profile)
	if err != nil {
		return err
	}
	site := guard.Site()
	console := terminal.Open()
	var local *links.Local
	dial := links.ToQubes(profile.Name)
	// A qube that has rules of its own is its own gateway and vault.
	if !links.InOtherQubes(profile) || len(profile.Gateway.Allow)+len(profile.Gateway.API)+len(profile.Vault.Rules) > 0 {
		local, err = links.NewLocal(links.Caller{Profile: profile, Client: "exec", Source: project.Root, Say: console.Say}, argv[0])
		if err != nil {
			return err
		}
		dial = local.Dial
	}
	site.Links = links.Connect(ctx, dial, func(text string) { console.Say("%s", text) })
	err = plan.RunAttached(ctx, site, console, profile.Timeout, catchSignals)
	site.Links.Close()
	local.Close()
	sayDenied(site.Links.Denied(), profile.Name)
	planted, markErr := guard.Finish()
	if len(planted) > 0 {
		markErr = errors.Join(markErr, reportPlanted("the command left held paths in the project", project.Root, planted, "command", argv))
	}
	if markErr != nil {
		return errors.Join(err, markErr)
	}
	return err
}

func reportPlanted(what, root string, planted []string, fields ...any) error {
	if len(planted) > summaryLines {
		planted = append(planted[:summaryLines], fmt.Sprintf("and %d more", len(planted)-summaryLines))
	}
	say("warning: %s; look before you use it:\n%s", what, strings.Join(planted, "\n"))
	return audit.Log{}.With("project", root).With(fields...).Record("planted", "paths", planted)
}

func execOutside(ctx context.Context, profile config.Profile, project workspace.Project, argv []string) error {
	b, err := inplace.NewBypass(ctx, project, argv)
	if err != nil {
		return err
	}
	dir, by := filepath.Join(project.Root, project.Subfolder), "rule"
	var refusal error
	switch b.Verdict(profile.Exec) {
	case config.Allow:
	case config.Deny:
		refusal = errors.New("a deny rule of the profile matches")
	case config.Ask:
		ctx, release := untilSignal(catchSignals())
		by = "prompt"
		refusal = ask.Bypass{Argv: argv, Program: b.Program, Dir: dir, Planted: b.Planted}.Ask(ctx, project.Root, say)
		release()
	}
	if err := (audit.Log{}).Decide("bypass", refusal, "profile", profile.Name, "command", argv, "program", b.Program, "dir", dir, "by", by); err != nil {
		return failure.WithStatus(failure.Refused, fmt.Errorf("refused to run outside the sandbox: %w", err))
	}
	return failure.WithStatus(failure.Refused, fmt.Errorf("cannot run %s: %w", b.Program, syscall.Exec(b.Program, argv, b.Environ())))
}
