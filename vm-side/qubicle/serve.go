package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/run"
)

func serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "serve SERVICE",
		Short:       "Serve one qrexec call on stdin and stdout",
		Hidden:      true,
		Args:        cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs:   []string{run.Service, gateway.Service.Name},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(_ *cobra.Command, args []string) error {
			call, err := qrexec.Incoming(args[0])
			if err != nil {
				return err
			}
			conn, err := qrexec.Stdio()
			if err != nil {
				return err
			}
			ctx, release := untilSignal(catchSignals())
			defer release()
			if call.Service == run.Service {
				return run.Serve(ctx, call, conn)
			}
			return serveGateway(ctx, call, conn)
		},
	}
}

func serveGateway(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser) error {
	log := audit.Log{}.With("source", call.Source)
	profile, err := config.LoadProfile(call.Argument)
	var g *gateway.Gateway
	if err == nil {
		g, err = gateway.New(profile, func(string) string { return "" })
	}
	if err != nil {
		// The details are not the caller's to read.
		_ = log.Decide("call", err, "service", call.Service, "profile", call.Argument)
		return gateway.Service.Refuse(conn, errors.New("the gateway has no such profile, or its configuration has a mistake: run qubicle log there"))
	}
	place, err := call.TakeSlot(int(profile.Gateway.MaxCalls))
	if err := log.Decide("call", err, "service", call.Service, "profile", call.Argument); err != nil {
		return gateway.Service.Refuse(conn, err)
	}
	defer place.Close()
	g.Client, g.Ask, g.Log = call.Source, asker.InDom0, log
	return g.Serve(ctx, conn)
}
