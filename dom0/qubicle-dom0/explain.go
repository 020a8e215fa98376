package main

import (
	"errors"
	"os"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/policy"
)

func explain(args []string) error {
	flags, asJSON := newFlags("explain")
	loader, systemFile := policyFlags(flags), systemFlag(flags)
	if err := flags.Parse(args); err != nil || flags.NArg() != 3 || flags.Arg(2) == "" {
		return errors.New("explain takes its options, then SOURCE TARGET SERVICE[+ARG]")
	}
	p, err := load(loader())
	if err != nil {
		return err
	}
	system, err := readSystem(*systemFile)
	if err != nil {
		return err
	}
	if _, known := system[flags.Arg(1)]; !known && syntax.IsQube(flags.Arg(1)) {
		failure.Print(os.Stderr, "qubicle-dom0", "there is no qube "+flags.Arg(1)+", so qrexec reads the target as @default")
	}
	v := p.Evaluate(system, policy.Call{Source: flags.Arg(0), Target: flags.Arg(1), Service: flags.Arg(2)})
	if *asJSON {
		err = untrusted.PrintJSON(os.Stdout, verdictJSON(v))
	} else {
		printVerdict(v)
	}
	if err == nil && v.Action != policy.Allow {
		return failure.WithStatus(exitNo, nil)
	}
	return err
}

func verdictJSON(v policy.Verdict) map[string]any {
	out := map[string]any{"action": v.Action}
	if v.Rule != nil {
		out["file"], out["line"], out["rule"] = v.Rule.File, v.Rule.Line, v.Rule.Text
	}
	switch {
	case v.Action == policy.Allow:
		out["target"], out["user"] = v.Target, v.Rule.User
	case v.Action == policy.Ask:
		out["targets"], out["default_target"], out["user"] = v.Targets, v.DefaultTarget, v.Rule.User
	case v.Reason != "":
		out["reason"] = v.Reason
	}
	return out
}

func printVerdict(v policy.Verdict) {
	switch {
	case v.Action == policy.Allow:
		printLine("allow: goes to %s", v.Target)
	case v.Action == policy.Ask:
		printLine("ask: offers %s", strings.Join(v.Targets, ", "))
	case v.Reason != "":
		printLine("deny: %s", v.Reason)
	default:
		printLine("deny")
	}
	if v.Rule != nil {
		printLine("%s: %s", v.Rule.Position, v.Rule.Text)
	}
}
