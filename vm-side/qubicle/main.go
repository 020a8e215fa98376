// Qubicle runs a coding agent where it can do no harm, and brings its work back
// as a diff to review.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/split-ssh/client"
	"qubicle/vm-side/host/backend/microvm"
	"qubicle/vm-side/host/holder"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/sessions"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// exitUsage is for a mistyped command. Those that pass on another program's
// status use failure.Internal instead.
const exitUsage = 2

// helpers are the parts of this program that it starts as processes of their own.
var helpers = map[string]func() error{
	live.HolderCommand:     holder.Main,
	sessions.Command:       sessions.Main,
	microvm.MachineCommand: microvm.RunMachine,
}

func main() {
	// Neither we nor the programs that we start may find a git or a pager that a sandbox wrote.
	os.Setenv("PATH", trust.SearchPath(sandbox.UserPath, ""))
	switch program := filepath.Base(os.Args[0]); {
	case program == shellProgram:
		exit(actAsShell(os.Args[1:]), failure.Internal)
	case client.Programs[program] != nil:
		programs.Exit(program, client.Programs[program](dialSigner, os.Args[1:]))
	case len(os.Args) > 1 && helpers[os.Args[1]] != nil:
		programs.ExitHelper(helpers[os.Args[1]]())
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

// passesStatus marks a command that exits with another program's status.
const passesStatus = "passes-status"

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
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
	for _, task := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Start an agent:", []*cobra.Command{runCommand(), resumeCommand(), uiCommand(), acpCommand()}},
		{"Follow and steer runs:", []*cobra.Command{
			listCommand(), eventsCommand(), outputCommand(), attachCommand(), sendCommand(), approveCommand(), allowCommand(), syncCommand(), waitCommand(), stopCommand(),
		}},
		{"Reach into a live run:", []*cobra.Command{shellCommand(), cpCommand(), forwardCommand()}},
		{"Review and take the work:", []*cobra.Command{showCommand(), diffCommand(), checkCommand(), applyCommand(), undoCommand(), memoryCommand(), dropCommand()}},
		{"Sandbox single commands:", []*cobra.Command{execCommand(), mcpCommand(), pipeCommand(), importCommand()}},
		{"Set up and inspect:", []*cobra.Command{initCommand(), configCommand(), loginCommand(), sshAgentCommand(), logCommand(), doctorCommand(), probeCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: task.title, Title: task.title})
		for _, cmd := range task.commands {
			cmd.GroupID = task.title
		}
		root.AddCommand(task.commands...)
	}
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
