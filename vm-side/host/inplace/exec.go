package inplace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/terminal"
)

// followAfter is how long a command runs before the project is watched for it. Most have ended by then.
const followAfter = 300 * time.Millisecond

// Exec runs a command on the project, in the sandbox. The returned error carries its exit status.
func Exec(ctx context.Context, o Options, console *terminal.Console) error {
	o.Client, o.Person, o.Command = "exec", ask.AtTerminal(console.Say), o.Argv
	o.Person.Label, o.Person.Project = "A command", o.Project.Root
	o.Person.Show = func(question string) { console.SayBetweenLines(question+"\n"+ask.Elsewhere, false) }
	signals := make(chan chan os.Signal, 1)
	go func() { signals <- terminal.CatchSignals() }() // while the sandbox starts
	s, err := Prepare(ctx, o)
	if err != nil {
		return err
	}
	s.Plan.Command.Terminal = console.Mode
	process, err := s.Plan.Start(ctx, s.Target)
	if err == nil && s.Layer != nil {
		defer time.AfterFunc(followAfter, func() {
			s.Layer.Follow(process.Process, func(err error) {
				console.Say("%v", err)
				process.Signal(syscall.SIGKILL)
			})
		}).Stop()
	}
	if err == nil {
		err = attach(attached{process.Process, process.Wait, process.Stop}, console, time.Duration(o.Profile.Timeout), signals)
		process.Release()
		plan.HintAtCaches(console.Say, o.Project.Root, s.Plan.Command, process.UntrustedFilled)
	}
	broker.SayDenied(console.Say, s.Network.Denied(), o.Profile.Name)
	if closeErr := s.Close(); closeErr != nil {
		return errors.Join(err, fmt.Errorf("the command's changes have not reached your project: %w", closeErr))
	}
	return err
}

// ExecOutside replaces this process with a command, if a rule or a person allows it.
func ExecOutside(ctx context.Context, profile config.Profile, project project.Project, argv []string, console *terminal.Console) error {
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
		refusal = ask.Bypass{Argv: argv, Program: b.Program, Dir: dir, Planted: b.Planted}.Ask(ctx, project.Root, ask.AtTerminal(console.Say))
		release()
	}
	if err := (audit.Log{}).Decide("bypass", refusal, "profile", profile.Name, "command", argv, "program", b.Program, "dir", dir, "by", by); err != nil {
		return failure.WithStatus(failure.Refused, fmt.Errorf("refused to run outside the sandbox: %w", err))
	}
	return failure.WithStatus(failure.Refused, fmt.Errorf("cannot run %s: %w", b.Program, syscall.Exec(b.Program, argv, b.Environ())))
}
