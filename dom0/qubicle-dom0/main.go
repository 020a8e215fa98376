// Qubicle-dom0 is all of Qubicle that runs in dom0.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/internal/version"
)

const usage = `Usage:
  qubicle-dom0 log [--json]            print the audit log
  qubicle-dom0 serve qubicle.Approve   serve one qrexec call
`

// exitTrouble is for a mistyped command, and for a question that could not be
// decided. Status 1 is a plain "no".
const exitTrouble = 2

var commands = map[string]func(args []string) error{
	"log":   printLog,
	"serve": serve,
	"--version": func([]string) error {
		_, err := fmt.Println("qubicle-dom0 version", version.Version)
		return err
	},
	"--help": func([]string) error {
		_, err := fmt.Print(usage)
		return err
	},
}

func main() {
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprint(os.Stderr, usage)
		os.Exit(exitTrouble)
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		failure.Print(os.Stderr, "qubicle-dom0", err.Error())
		os.Exit(failure.Status(err, exitTrouble))
	}
}

func printLog(args []string) error {
	flags := flag.NewFlagSet("qubicle-dom0 log", flag.ExitOnError)
	asJSON := flags.Bool("json", false, "print JSON lines")
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		return errors.New("log takes no argument")
	}
	return audit.Print(os.Stdout, "", *asJSON)
}
