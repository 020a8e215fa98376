package main

import (
	"context"
	"errors"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/usercommand"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/qrexec"
)

// serve serves the call that qrexec has started this process for.
func serve() error {
	call, err := qrexec.Incoming(gatewayproto.Service.Name)
	if err != nil {
		return err
	}
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	log := audit.Log{}.With("source", call.Source)
	profile, err := config.LoadProfile(call.Argument)
	var g *gateway.Gateway
	if err == nil {
		g, err = gateway.New(profile, func(string) string { return "" })
	}
	if err != nil {
		// The error may quote the gateway's configuration, so it goes only to the log.
		_ = log.Decide("call", err, "service", call.Service, "profile", call.Argument)
		return gatewayproto.Service.Refuse(conn, errors.New("the gateway has no such profile, or its configuration has a mistake: run qubicle-gateway log there"))
	}
	slot, err := call.TakeSlot(int(profile.Gateway.MaxCalls))
	if err := log.Decide("call", err, "service", call.Service, "profile", call.Argument); err != nil {
		return gatewayproto.Service.Refuse(conn, err)
	}
	defer slot.Close()
	g.Client, g.Ask, g.Log = call.Source, asker.InDom0, log
	g.RunKeyCommand = provider.KeyCommands(profile.Gateway.API, func(argv []string) ([]byte, error) {
		return usercommand.Output(exec.Command(xdg.Expand(argv[0]), argv[1:]...), provider.KeyTimeout, provider.MaxKey)
	}, func(err error, _ string) { _ = log.Decide("call", err, "profile", call.Argument) })
	// A disposable lives for a day at most, and a later one may get its name.
	g.Run = budget.Run{Name: call.Source, Kept: 24 * time.Hour}
	// A signal ends the call in order, so that its usage is logged.
	ctx, release := signal.NotifyContext(context.Background(), syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	defer release()
	return g.Serve(ctx, conn)
}
