package backend

import (
	"context"

	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/runproto"
)

// qubesBackend calls a new DisposableVM.
type qubesBackend struct{}

// Check leaves the rest to dom0's policy, which decides when the call is made.
func (qubesBackend) Check(r Request) error { return r.checkOwnMachine() }

func (qubesBackend) Start(_ context.Context, r Request) (Guest, error) {
	r.Plan.Search = runproto.SearchNoSystem // searching the template would slow every disposable's start
	client, err := dial.Qube("@dispvm:"+string(r.Profile.DispVM), r.call())
	if err != nil {
		return nil, err
	}
	return disposable{client}, nil
}

// disposable needs no time to clean up, because Qubes deletes it.
type disposable struct{ *dial.Client }

func (d disposable) Wait() { d.Client.Wait(abortTimeout) }

func (d disposable) Kill() { d.Wait() }
