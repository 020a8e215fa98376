package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/policy"
)

func lint(args []string) error {
	flags, asJSON := newFlags("lint")
	loader, systemFile := policyFlags(flags), systemFlag(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	p, err := loadWith(loader(), flags.Args())
	if err != nil {
		if loadErr, ok := errors.AsType[*policy.Error](err); ok && *asJSON {
			found := policy.Warning{Position: loadErr.Position, Message: loadErr.Err.Error()}
			err = errors.Join(err, untrusted.PrintJSON(os.Stdout, map[string]any{"loads": false, "error": found}))
		}
		return err
	}
	// Whether policy loads does not depend on the qubes, so lint can do without qubesd.
	system, err := readSystem(*systemFile)
	if err != nil && *systemFile != "" {
		return err
	}
	if err != nil {
		failure.Print(os.Stderr, "qubicle-dom0", "qubesd does not answer, so names of qubes are not checked")
	}
	warnings := append([]policy.Warning{}, p.Lint(system)...)
	if *asJSON {
		return untrusted.PrintJSON(os.Stdout, map[string]any{"loads": true, "rules": len(p.Rules), "warnings": warnings})
	}
	for _, w := range warnings {
		printLine("%s", w)
	}
	printLine("the policy loads (rules: %d, warnings: %d)", len(p.Rules), len(warnings))
	return nil
}

// loadWith loads policy as it would be with each of files installed.
func loadWith(l policy.Loader, files []string) (*policy.Policy, error) {
	installedPath := func(file string) string { return filepath.Join(l.Dirs[len(l.Dirs)-1], filepath.Base(file)) }
	l.Overlay = map[string]string{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if _, taken := l.Overlay[installedPath(file)]; taken {
			return nil, fmt.Errorf("two files would both be %s", installedPath(file))
		}
		l.Overlay[installedPath(file)] = string(text)
	}
	p, err := load(l)
	for _, file := range files {
		if err == nil && !slices.Contains(p.Files, installedPath(file)) {
			return nil, failure.Hint(fmt.Errorf("qrexec would not read %s, so it was not checked", installedPath(file)),
				"its name must end in .policy, not begin with a dot, and not be taken in %s", policy.RuntimeDir)
		}
	}
	return p, err
}
