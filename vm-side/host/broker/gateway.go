package broker

import (
	"context"
	"errors"
	"io"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/qrexec"
)

// ServeGateway serves a call of qubicle.Gateway from another qube.
func ServeGateway(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser) error {
	log := audit.Log{}.With("source", call.Source)
	profile, err := config.LoadProfile(call.Argument)
	var g *gateway.Gateway
	if err == nil {
		g, err = gateway.New(profile, func(string) string { return "" })
	}
	if err != nil {
		// The error may quote the gateway's configuration, so it goes only to the log.
		_ = log.Decide("call", err, "service", call.Service, "profile", call.Argument)
		return gateway.Service.Refuse(conn, errors.New("the gateway has no such profile, or its configuration has a mistake: run qubicle log there"))
	}
	slot, err := call.TakeSlot(int(profile.Gateway.MaxCalls))
	if err := log.Decide("call", err, "service", call.Service, "profile", call.Argument); err != nil {
		return gateway.Service.Refuse(conn, err)
	}
	defer slot.Close()
	g.Client, g.Ask, g.Log = call.Source, asker.InDom0, log
	// A disposable lives for a day at most, and a later one may get its name.
	g.Run = budget.Run{Name: call.Source, Kept: 24 * time.Hour}
	return g.Serve(ctx, conn)
}
