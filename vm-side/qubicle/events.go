package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
)

func eventsCommand() *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "events [RUN|GROUP...]",
		Short: "Follow what happens to runs",
		Long: `Print how the live runs of this project stand, and then a line for each thing that
happens: started, working, waiting, approval, denied, checkpoint, check, ended,
applied and dropped. With names, follow only those runs, until they have ended.`,
		Example:           "  qubicle events\n  qubicle events --json try",
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			f := follower{asJSON: asJSON, wanted: func(*store.Run) bool { return true }}
			if len(names) > 0 {
				f.named, err = find.LiveRuns(cmd.Context(), names)
				f.wanted = func(run *store.Run) bool {
					return slices.ContainsFunc(f.named, func(other *store.Run) bool { return other.ID == run.ID })
				}
			} else if !all {
				here, findErr := find.Project(cmd.Context())
				f.wanted, err = locate.BelongsTo(here), findErr
			}
			if err != nil {
				return err
			}
			return f.follow(cmd.Context())
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "follow the runs of every project")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each event")
	return cmd
}

// follower prints the events of the wanted runs.
type follower struct {
	asJSON bool
	wanted func(*store.Run) bool
	named  []*store.Run
	// last has the listings as they were printed. It is nil before the first.
	last map[string]report.Listing
}

func (f *follower) follow(ctx context.Context) error {
	ended := make(chan error, 1)
	changes := make(chan []*store.Run)
	go func() { ended <- store.Watch(ctx, func(runs []*store.Run) { changes <- runs }) }()
	over := make(chan struct{})
	if f.named != nil {
		go func() {
			defer close(over)
			for _, run := range f.named {
				_ = new(*run).AwaitEnd() // one that is gone has ended too
			}
		}()
	}
	for {
		select {
		case err := <-ended:
			return err
		case runs := <-changes:
			f.print(runs)
		case <-over:
			runs, _, err := store.List("")
			f.print(runs)
			return err
		}
	}
}

func (f *follower) print(runs []*store.Run) {
	now := map[string]report.Listing{}
	var events []report.Event
	for _, run := range slices.Backward(runs) {
		if run.Session || !f.wanted(run) {
			continue
		}
		now[run.ID] = report.ListingOf(run)
		if f.last != nil || f.named != nil || run.State == store.Running {
			events = append(events, report.Events(f.last[run.ID], now[run.ID])...)
		}
	}
	for id, before := range f.last {
		if now[id].ID == "" {
			events = append(events, report.Events(before, report.Listing{})...)
		}
	}
	f.last = now
	for _, event := range events {
		if line, _ := json.Marshal(event); f.asJSON { // it cannot fail
			fmt.Println(untrusted.JSON(string(line)))
		} else {
			fmt.Println(event)
		}
	}
}
