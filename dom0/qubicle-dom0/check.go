package main

import (
	"errors"
	"os"

	"qubicle/dom0/check"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

func runCheck(args []string) error {
	flags, asJSON := newFlags("check")
	loader := policyFlags(flags)
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		return errors.New("check takes no argument")
	}
	p, err := load(loader())
	if err != nil {
		return err
	}
	report, err := check.Run(p)
	if err != nil {
		return err
	}
	if *asJSON {
		err = untrusted.PrintJSON(os.Stdout, report)
	} else {
		printReport(report)
	}
	if err == nil && !report.OK {
		return failure.WithStatus(exitNo, nil)
	}
	return err
}

func printReport(report *check.Report) {
	printLine("Intended routes:")
	for _, r := range report.Routes {
		printLine("  %s -> %s: %s", r.Source, r.Destination, r.Service)
	}
	printLine("")
	for _, promise := range report.Promises {
		if len(promise.Breaches) == 0 {
			printLine("ok      %s", promise.Text)
			continue
		}
		printLine("BROKEN  %s", promise.Text)
		for _, b := range promise.Breaches {
			printLine("  - %s", b.Problem)
			if b.Rule != nil {
				printLine("    rule: %s", b.Rule)
			}
			printLine("    fix: %s", b.Fix)
		}
	}
}
