package inplace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/trust"
)

// Exec runs a command on the project, in the sandbox. The returned error carries its exit status.
func Exec(ctx context.Context, profile config.Profile, project project.Project, argv []string, connect launch.Connector) error {
	// From here on, the project's folders can hold programs that the command wrote.
	os.Setenv("PATH", trust.SearchPath(os.Getenv("PATH"), project.Root))
	agent, err := presets.Find(profile.File(), "", argv)
	if err != nil {
		return err
	}
	p, err := plan.New(profile, project.Root, argv, agent)
	if err != nil {
		return err
	}
	p.Command.Setup = nil // setup prepares a fresh copy, and exec works on the project itself
	guard, err := NewGuard(ctx, project, profile)
	if err != nil {
		return err
	}
	target := guard.Target()
	console := terminal.Open()
	var local *broker.Broker
	dial := launch.DialQubes(profile.Name)
	// A qube that has rules of its own is its own gateway and vault.
	if !broker.InOtherQubes(profile) || len(profile.Gateway.Allow)+len(profile.Gateway.API)+len(profile.Gateway.Git)+len(profile.Vault.Rules) > 0 {
		local, err = broker.New(broker.Caller{Profile: profile, Client: "exec", Source: project.Root, Say: console.Say}, agent.Agent)
		if err != nil {
			return err
		}
		dial = local.Dial
	}
	target.Say = func(text string) { console.Say("%s", text) }
	target.Services = connect(ctx, dial, target.Say)
	err = runAttached(ctx, launch.Plan(p), target, console, profile.Timeout, terminal.CatchSignals)
	target.Services.Close()
	local.Close()
	broker.SayDenied(target.Services.Denied(), profile.Name)
	planted, markErr := guard.Finish()
	if len(planted) > 0 {
		markErr = errors.Join(markErr, ReportPlanted("the command left held paths in the project", project.Root, planted, "command", argv))
	}
	if markErr != nil {
		return errors.Join(err, markErr)
	}
	return err
}

// reportedPaths is how many paths a warning lists.
const reportedPaths = 8

// ReportPlanted warns of new held paths, and records them in the audit log.
func ReportPlanted(what, root string, planted []string, fields ...any) error {
	if len(planted) > reportedPaths {
		planted = append(planted[:reportedPaths], fmt.Sprintf("and %d more", len(planted)-reportedPaths))
	}
	terminal.Say("warning: %s; look before you use it:\n%s", what, strings.Join(planted, "\n"))
	return audit.Log{}.With("project", root).With(fields...).Record("planted", "paths", planted)
}

// ExecOutside replaces this process with a command, if a rule or a person allows it.
func ExecOutside(ctx context.Context, profile config.Profile, project project.Project, argv []string) error {
	b, err := NewBypass(ctx, project, argv)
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
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		by = "prompt"
		refusal = ask.Bypass{Argv: argv, Program: b.Program, Dir: dir, Planted: b.Planted}.Ask(ctx, project.Root, terminal.Say)
		release()
	}
	if err := (audit.Log{}).Decide("bypass", refusal, "profile", profile.Name, "command", argv, "program", b.Program, "dir", dir, "by", by); err != nil {
		return failure.WithStatus(failure.Refused, fmt.Errorf("refused to run outside the sandbox: %w", err))
	}
	return failure.WithStatus(failure.Refused, fmt.Errorf("cannot run %s: %w", b.Program, syscall.Exec(b.Program, argv, b.Environ())))
}
