// Qubicle runs a coding agent where it can do no harm, and brings its work back
// as a diff to review.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/run"
	"qubicle/vm-side/filters"
	"qubicle/vm-side/microvm"
	"qubicle/vm-side/outing"
	"qubicle/vm-side/probe"
	"qubicle/vm-side/proxy"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/trust"
)

// exitUsage is for a mistyped command. Those that pass on another program's
// status use failure.Internal instead.
const exitUsage = 2

// helpers are the parts of this program that it starts inside its sandboxes.
var helpers = map[string]func() error{
	sandbox.InitCommand:    sandbox.Init,
	probe.TrialCommand:     probe.Trial,
	proxy.ConnectCommand:   proxy.Connect,
	filters.Command:        filters.Serve,
	outing.PatchCommand:    outing.Patch,
	microvm.MachineCommand: microvm.RunMachine,
	microvm.BootCommand:    func() error { return microvm.Boot(run.Service) },
	run.CollectCommand:     run.Collect,
}

func main() {
	if len(os.Args) > 1 && helpers[os.Args[1]] != nil {
		if err := helpers[os.Args[1]](); err != nil {
			fmt.Fprintln(os.Stderr, err) // whoever started us escapes it
			os.Exit(failure.Internal)
		}
		syscall.Exit(0) // os.Exit lingers for a second under the race detector
	}
	// Neither we nor the programs that we start may find a git or a pager that a sandbox wrote.
	os.Setenv("PATH", trust.SearchPath(sandbox.UserPath, ""))
	if program := filepath.Base(os.Args[0]); signingPrograms[program] != nil {
		syscall.Exit(actAsSigningProgram(program))
	}

	ran := false
	root := rootCommand()
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := checkFlagsHaveValues(cmd)
		ran = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	status := 1
	if !ran {
		status, err = exitUsage, failure.Hint(err, "see %s --help", cmd.CommandPath())
	}
	if cmd.Annotations[passesStatus] != "" {
		status = failure.Internal
	}
	say("%v", err)
	os.Exit(failure.Status(err, status))
}

// passesStatus marks a command that exits with another program's status.
const passesStatus = "passes-status"

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "qubicle",
		Short: "Run a coding agent where it can do no harm, and review its work as a diff",
		Example: `  qubicle run -- sh -c 'gofmt -w .'
  qubicle diff
  qubicle apply`,
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		runCommand(), listCommand(), showCommand(), diffCommand(), applyCommand(), undoCommand(), dropCommand(),
		execCommand(), pipeCommand(), importCommand(), approveCommand(), sshAgentCommand(), logCommand(), probeCommand(), doctorCommand(), serveCommand(),
	)
	// Cobra's own two commands would answer a mistake with help and status 0.
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, topic []string) error {
				_, _, err := root.Find(topic)
				return err
			}
		case "completion":
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	return root
}

// checkFlagsHaveValues keeps an unset shell variable from meaning "no such flag".
func checkFlagsHaveValues(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Value.String() == "" {
			err = fmt.Errorf("--%s needs a value, and got an empty one", flag.Name)
		}
	})
	return err
}

// say prints a message of ours. Stdout belongs to the agent and to listings.
func say(format string, args ...any) {
	failure.Print(os.Stderr, "qubicle", fmt.Sprintf(format, args...))
}

// stopSignals ask us to end.
var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// catchSignals delivers the stop signals, less any that nohup or a shell had us
// ignore. It also turns a closed stdout into an error in place of our death.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 8)
	for _, s := range stopSignals {
		if s != syscall.SIGHUP || !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// untilSignal returns a context that a signal ends. Once release has returned,
// signals are left for another reader.
func untilSignal(signals <-chan os.Signal) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	released, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		select {
		case s := <-signals:
			cancel(failure.WithStatus(128+int(s.(syscall.Signal)), errInterrupted))
		case <-released:
		}
	}()
	return ctx, func() {
		close(released)
		<-done
	}
}

var errInterrupted = errors.New("interrupted")
