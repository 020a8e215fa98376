package main

import (
	"errors"
	"os"
	"time"

	"qubicle/dom0/reap"
	"qubicle/internal/untrusted"
)

func runReap(args []string) error {
	flags, asJSON := newFlags("reap")
	dry := flags.Bool("dry-run", false, "only print what would be killed")
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		return errors.New("reap takes no argument")
	}
	reaped, err := reap.Run(time.Now(), *dry)
	if *asJSON {
		return errors.Join(err, untrusted.PrintJSON(os.Stdout, reaped))
	}
	verb := "killed"
	if *dry {
		verb = "would kill"
	}
	for _, r := range reaped {
		printLine("%s %s: in use for %s, and its limit is %s", verb, r.Qube, time.Duration(r.Age)*time.Second, time.Duration(r.Limit)*time.Second)
	}
	return err
}
