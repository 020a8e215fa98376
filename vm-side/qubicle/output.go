package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func outputCommand() *cobra.Command {
	var follow, ofCheck bool
	cmd := &cobra.Command{
		Use:   "output [-f] [RUN]",
		Short: "Print what a run has printed",
		Long: `Print what a run has printed, during or after it. The last 8 to 16 MiB are kept.
On a terminal the output is filtered. Into a pipe or file it is exact.`,
		Example: "  qubicle output\n  qubicle output -f login",
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends")
	cmd.Flags().BoolVar(&ofCheck, "check", false, "print the end of what the check of the run's work has printed")
	cmd.MarkFlagsMutuallyExclusive("check", "follow")
	return onLiveRun(cmd, func(client live.Client) error {
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		return printOutput(ctx, client.Run, follow, ofCheck)
	})
}

// printOutput prints what the run has printed. On a terminal it is filtered.
func printOutput(ctx context.Context, run *store.Run, follow, ofCheck bool) error {
	writers := map[byte]io.Writer{}
	for kind, file := range map[byte]*os.File{runproto.PacketStdout: os.Stdout, runproto.PacketStderr: os.Stderr} {
		writers[kind] = file
		if terminal.Is(file) {
			filter := terminal.NewFilter(file, func(terminal.Query) {})
			filter.NoMouse = true
			defer filter.Close()
			writers[kind] = filter
		}
	}
	switch {
	case run.Session:
		return run.SessionError()
	case ofCheck && run.Check() == nil:
		return failure.Hint(fmt.Errorf("the work of run %s has not been checked", run.Label()), "qubicle check %s does that", run.Label())
	case ofCheck:
		_, err := writers[runproto.PacketStdout].Write(run.CheckOutput(run.Check()))
		return err
	}
	err := report.WriteOutput(ctx, run, follow, writers[runproto.PacketStdout], writers[runproto.PacketStderr], terminal.Say)
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
