package main

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func outputCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "output [-f] [RUN]",
		Short: "Print what a run has printed",
		Long: `Print what a run has printed, during or after it. The last 8 to 16 MiB are kept.
On a terminal the output is filtered. Into a pipe or file it is exact.`,
		Example: "  qubicle output\n  qubicle output -f login",
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends")
	return onLiveRun(cmd, func(client live.Client) error {
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		return printOutput(ctx, client.Run, follow)
	})
}

// printOutput prints what the run has printed. On a terminal it is filtered.
func printOutput(ctx context.Context, run *store.Run, follow bool) error {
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
	if run.Session {
		return run.SessionError()
	}
	err := report.WriteOutput(ctx, run, follow, writers[runproto.PacketStdout], writers[runproto.PacketStderr], terminal.Say)
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
