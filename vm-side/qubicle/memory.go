package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/memory"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func memoryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "memory [RUN]",
		Short: "Read what an agent has saved as memory, and choose what to keep",
		Long: `Show each note that the agent has saved for later runs, as a diff against your own
file. At a terminal, ask whether to keep it. A note that you keep instructs your agent
from then on, also outside Qubicle. None comes back in any other way.`,
		Example:           "  qubicle memory login",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := find.Run(cmd.Context(), args, nil)
			if err != nil {
				return err
			}
			var notes []memory.Note
			err = live.Client{Run: run}.WithSnapshot(cmd.Context(), true, func() (err error) {
				notes, err = memory.Notes(cmd.Context(), run)
				return err
			})
			if err == nil && run.State == store.Running {
				terminal.Say("run %s is live, and its notes are stored only with each periodic checkpoint", run.Label())
			} else if err == nil && len(notes) == 0 {
				terminal.Say("run %s has saved no memory that you lack", run.Label())
			}
			for i := 0; i < len(notes) && err == nil; i++ {
				err = offerNote(cmd.Context(), notes[i])
			}
			return err
		},
	}
}

func offerNote(ctx context.Context, note memory.Note) error {
	hunks, err := note.Diff(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("--- %s\n+++ %[1]s\n%s", untrusted.Name(note.Path), hunks)
	if !terminal.Is(os.Stdin) || !terminal.Is(os.Stdout) {
		return nil
	}
	if answer, err := terminal.Ask(ctx, "Keep this in "+untrusted.Name(note.Path)+"? [y/N] "); err != nil || answer != "y" && answer != "yes" {
		return err
	}
	return note.Save()
}
