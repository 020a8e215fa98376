// Qubicle-dom0 is all of Qubicle that runs in dom0.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/internal/version"
)

const usage = `Usage:
  qubicle-dom0 check                                 prove the promises, or name what breaks them
  qubicle-dom0 explain SOURCE TARGET SERVICE[+ARG]   show what policy does with a call, and why
  qubicle-dom0 lint [FILE...]                        find mistakes in policy, as if each FILE were installed
  qubicle-dom0 reap [--dry-run]                      kill agents' disposables that are overdue
  qubicle-dom0 log                                   print the audit log
  qubicle-dom0 serve qubicle.Approve                 serve one qrexec call

All but serve take --json, and list their options with --help.
`

const (
	exitNo    = 1
	exitError = 2 // a mistyped command, or a question that could not be decided
)

var commands = map[string]func(args []string) error{
	"check":   runCheck,
	"explain": explain,
	"lint":    lint,
	"reap":    runReap,
	"log":     printLog,
	"serve":   serve,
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
		os.Exit(exitError)
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		failure.Print(os.Stderr, "qubicle-dom0", err.Error())
		os.Exit(failure.Status(err, exitError))
	}
}

// newFlags returns a command's flags, with the --json that they all have.
func newFlags(command string) (flags *flag.FlagSet, asJSON *bool) {
	flags = flag.NewFlagSet("qubicle-dom0 "+command, flag.ExitOnError)
	return flags, flags.Bool("json", false, "print JSON")
}

// printLine prints a line. It is escaped, since a device's name comes from another qube.
func printLine(format string, args ...any) {
	fmt.Println(untrusted.Line(fmt.Sprintf(format, args...)))
}

func printLog(args []string) error {
	flags, asJSON := newFlags("log")
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		return errors.New("log takes no argument")
	}
	return audit.Print(os.Stdout, os.Stderr, "qubicle-dom0", "", *asJSON)
}
