// Qubicle runs a coding agent where it can do no harm, and brings its work back
// as a diff to review.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
	"qubicle/vm-side/guest/builder"
	"qubicle/vm-side/guest/devfiles"
	"qubicle/vm-side/guest/filters"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/guest/pod"
	"qubicle/vm-side/guest/supervisor"
	"qubicle/vm-side/guest/system"
	"qubicle/vm-side/guest/vminit"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/host/backend/microvm"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/probe"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/trust"
)

// exitUsage is for a mistyped command. Those that pass on another program's
// status use failure.Internal instead.
const exitUsage = 2

// helpers are the parts of this program that it starts inside its sandboxes.
var helpers = map[string]func() error{
	sandbox.LeaderCommand:    sandbox.Leader,
	sandbox.InitCommand:      sandbox.Init,
	probe.TrialCommand:       probe.Trial,
	proxy.ConnectCommand:     proxy.Connect,
	filters.Command:          filters.Serve,
	runproto.PatchCommand:    worktree.ServePatch,
	microvm.MachineCommand:   microvm.RunMachine,
	runproto.VMBootCommand:   func() error { return vminit.Boot(runproto.Service) },
	supervisor.HelperCommand: supervisor.Helper,
	runproto.PodCommand:      pod.Wait,
	runproto.PodCallCommand:  func() error { return pod.Serve(supervisor.Serve) },
	sandbox.ConnectCommand:   sandbox.Connect,
	launch.DockerCommand:     launch.StartDocker,
	system.Command:           system.Serve,
	builder.Command:          builder.Serve,
	devcontainer.ReadCommand: devfiles.Serve,
}

func main() {
	if len(os.Args) > 1 && helpers[os.Args[1]] != nil {
		runHelper(helpers[os.Args[1]])
	}
	// Neither we nor the programs that we start may find a git or a pager that a sandbox wrote.
	os.Setenv("PATH", trust.SearchPath(sandbox.UserPath, ""))
	if len(os.Args) > 1 && os.Args[1] == live.HolderCommand {
		runHelper(live.Hold)
	}
	if len(os.Args) > 1 && os.Args[1] == live.SessionCommand {
		runHelper(func() error { return live.HoldSession(network.Connect) })
	}
	if filepath.Base(os.Args[0]) == shellProgram {
		exit(actAsShell(os.Args[1:]), failure.Internal)
	}
	if program := filepath.Base(os.Args[0]); broker.SigningPrograms[program] != nil {
		syscall.Exit(broker.ActAsSigningProgram(program))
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
	exit(err, status)
}

// exit does not return. The status is for an error that carries none.
func exit(err error, status int) {
	if err != nil {
		terminal.Say("%v", err)
	}
	os.Exit(failure.Status(err, status))
}

// runHelper does not return.
func runHelper(helper func() error) {
	if err := helper(); err != nil {
		fmt.Fprintln(os.Stderr, err) // whoever started us escapes it
		os.Exit(failure.Internal)
	}
	syscall.Exit(0) // os.Exit lingers for a second under the race detector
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
		attachCommand(), shellCommand(), outputCommand(), waitCommand(), stopCommand(), forwardCommand(), cpCommand(), syncCommand(), resumeCommand(),
		initCommand(), configCommand(), loginCommand(), mcpCommand(), execCommand(), pipeCommand(), importCommand(), approveCommand(), sshAgentCommand(), logCommand(), probeCommand(), doctorCommand(), serveCommand(),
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
		switch flag.Value.String() {
		case "":
			if flag.NoOptDefVal != "" { // it takes no value
				return
			}
			err = fmt.Errorf("--%s needs a value, and got an empty one", flag.Name)
		case "--":
			err = fmt.Errorf("--%s needs a value before --", flag.Name)
		}
	})
	return err
}
