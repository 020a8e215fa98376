package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func sendCommand() *cobra.Command {
	var spec live.Spec
	cmd := &cobra.Command{
		Use:   "send [flags] RUN [TEXT...]",
		Short: "Give an agent a message, and resume it if it has ended",
		Long: `Give the agent of RUN a message. Without TEXT, it is read from stdin.

An interactive agent gets it typed in. A headless one gets it when it is done
with its present work. If the run has ended, it is resumed with the message, as a
detached run whose ID is printed. The flags are for that case.`,
		Example:           "  qubicle send login 'Now add a test'\n  make test 2>&1 | qubicle send login\n  qubicle send --sync --check 'make test' try-2 'Keep the old API'",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := find.Run(cmd.Context(), args[:1], nil)
			if err != nil {
				return err
			}
			message, err := readMessage(args[1:])
			if err != nil {
				return err
			}
			if run.State == store.Running && run.Selected == 0 {
				if cmd.Flags().NFlag() > 0 {
					return failure.Hint(fmt.Errorf("run %s is live, so no flag can change it", run.Label()), "leave the flags out, or stop it first")
				} else if err := sendToLive(run, message); !errors.Is(err, live.ErrEnded) {
					return err
				} else if err := run.AwaitEnd(); err != nil {
					return err
				}
			}
			return resumeWith(cmd, spec, run, message)
		},
	}
	addRunFlags(cmd, &spec)
	_ = cmd.Flags().MarkHidden("detach") // which it always does
	cmd.Flags().BoolVar(&spec.Sync, "sync", false, "first merge your newer commits and edits, as qubicle sync does")
	return cmd
}

func readMessage(words []string) (string, error) {
	if len(words) > 0 && !slices.Equal(words, []string{"-"}) {
		return live.CleanMessage([]byte(strings.Join(words, " ")))
	} else if terminal.Is(os.Stdin) {
		terminal.Say("type the message, and end it with Ctrl-D")
	}
	typed, err := io.ReadAll(io.LimitReader(os.Stdin, runproto.MaxMessage+1))
	if err != nil {
		return "", err
	}
	return live.CleanMessage(typed)
}

func sendToLive(run *store.Run, message string) error {
	queued, err := live.Client{Run: run}.Send(message)
	if queued {
		terminal.Say("run %s gets the message when it is done with its present work", run.Label())
	} else if err == nil {
		terminal.Say("sent the message to run %s", run.Label())
	}
	return err
}

func resumeWith(cmd *cobra.Command, spec live.Spec, from *store.Run, message string) error {
	spec.Detach = true
	if err := spec.ResumeFrom(from, live.Caller{Message: message}); err != nil {
		return err
	}
	if spec.Input != "" {
		spec.Input += "\n"
	} else if own := terminal.ForDetached(); own != nil && own.Stdin {
		spec.Terminal = own
	}
	id, err := startDetached(cmd, spec, nil)
	if err != nil || spec.Input != "" {
		return err
	}
	run, err := store.Find(id)
	if err == nil {
		err = sendToLive(run, message)
	}
	if err != nil {
		return fmt.Errorf("the agent has not got the message: %w", err)
	}
	return nil
}
