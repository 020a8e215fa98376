package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/terminal"
)

func forwardCommand() *cobra.Command {
	var forward ports.Forward
	return &cobra.Command{
		Use:   "forward RUN [HOSTPORT:]GUESTPORT",
		Short: "Reach a server in a live run from this machine",
		Long: `Forward a port of this machine's loopback to a port of the run, until the run
ends, and print its URL. With HOSTPORT it listens on 127.0.0.1. Without, the run
gets a loopback address of its own, so that it does not see your other cookies.

The port answers only your own programs, and not those of other users or root.
A page that you open in a browser has that browser's network.`,
		Example:           "  qubicle forward login 3000\n  qubicle forward login 8080:3000",
		ValidArgsFunction: completeRuns,
		Args: cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) (err error) {
			forward, err = ports.Parse(args[1])
			return err
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := find.LiveRun(cmd.Context(), args[:1])
			if err != nil {
				return err
			}
			port, err := live.Client{Run: run}.Forward(forward)
			if err != nil {
				return err
			}
			terminal.Say("%s", ports.Describe(port))
			_, err = fmt.Printf("http://%s/\n", port.Address)
			return err
		},
	}
}
