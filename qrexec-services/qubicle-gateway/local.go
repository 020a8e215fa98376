package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/version"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/usage"
)

// localBudgetLife is longer than a run on this machine is expected to stay idle.
const localBudgetLife = 30 * 24 * time.Hour

// serveLocal serves one call for the qubicle that has started this process.
func serveLocal(theirVersion string) error {
	if theirVersion != version.Version {
		return failure.Hint(fmt.Errorf("qubicle has version %s, and qubicle-gateway has %s", theirVersion, version.Version), "install both from one release")
	}
	control := os.NewFile(3, "control")
	var setup gatewayproto.Setup
	if err := frame.Read(control, gatewayproto.MaxSetup, &setup); err != nil {
		return err
	}
	link, err := mux.Caller(control)
	if err != nil {
		return err
	}
	defer link.Close()
	h := &holder{link: link}
	g, err := newLocal(setup)
	if err != nil {
		return h.tell(gatewayproto.Note{Ready: &gatewayproto.Ready{Problem: err.Error()}})
	}
	if err := h.tell(gatewayproto.Note{Ready: &gatewayproto.Ready{Warnings: g.Warnings(), Redirections: g.Redirections()}}); err != nil {
		return err
	}
	g.Client, g.Run = setup.Client, budget.Run{Name: setup.Run, Kept: localBudgetLife}
	g.Ask = func(ctx context.Context, q approve.Question) (approve.Answer, error) {
		reply, err := h.ask(ctx, gatewayproto.Note{Question: q.(*approve.Connect)})
		return cmp.Or(reply.Answer, approve.Deny), err
	}
	g.RunKeyCommand = func(api, rejected string) (string, error) {
		reply, err := h.ask(context.Background(), gatewayproto.Note{Key: &gatewayproto.KeyWish{API: api, Rejected: rejected}})
		return reply.Key, err
	}
	g.Widened = func(d hosts.Destination) bool { return h.tell(gatewayproto.Note{Widened: d.String()}) == nil }
	g.Locked = func(p gatewayproto.Package) []string {
		reply, _ := h.ask(context.Background(), gatewayproto.Note{Locked: &p}) // without an answer, nothing is exempt
		return reply.Versions
	}
	g.Log.Write = func(line []byte) error { return h.tell(gatewayproto.Note{Record: line}) }
	g.OnUsage = func(r usage.Report) { _ = h.tell(gatewayproto.Note{Usage: &r}) } // the log has it too
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	return g.Serve(context.Background(), conn)
}

func newLocal(setup gatewayproto.Setup) (*gateway.Gateway, error) {
	c, err := config.Parse(setup.Path, []byte(setup.Config))
	if err != nil {
		return nil, err
	}
	profile, err := c.Profile(setup.Profile)
	if err != nil {
		return nil, err
	}
	apis := map[string]config.API{}
	for _, name := range setup.APIs {
		apis[name] = profile.Gateway.API[name]
	}
	for name, server := range setup.Servers {
		apis[name] = config.API{Upstream: server.Upstream, Header: server.Header, Key: server.Key}
	}
	profile.Gateway.Allow, profile.Gateway.API = setup.Allow, apis
	if setup.RulesOnly {
		profile.Gateway.Git, profile.Gateway.Unlisted = nil, config.Unlisted(config.Deny)
	}
	return gateway.New(profile, os.Getenv)
}

// holder is the qubicle at the other end of the control socket.
type holder struct {
	link *mux.Session
	// telling leaves all streams but one to the questions.
	telling sync.Mutex
}

func (h *holder) tell(note gatewayproto.Note) error {
	h.telling.Lock()
	defer h.telling.Unlock()
	_, err := h.ask(context.Background(), note)
	return err
}

func (h *holder) ask(ctx context.Context, note gatewayproto.Note) (none gatewayproto.Reply, _ error) {
	stream, err := h.link.OpenStream(ctx)
	if err != nil {
		return none, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	var reply gatewayproto.Reply
	if err := frame.Write(stream, note); err != nil {
		return none, err
	}
	if err := frame.Read(stream, gatewayproto.MaxNote, &reply); err != nil {
		return none, cmp.Or(context.Cause(ctx), err)
	}
	if reply.Reason != "" {
		return none, errors.New(reply.Reason)
	}
	return reply, nil
}
