package backend

import (
	"context"

	"qubicle/qrexec-services/dial"
)

// qubesBackend calls a new DisposableVM.
type qubesBackend struct{}

// Check accepts every request. Policy in dom0 decides when the call is made.
func (qubesBackend) Check(Request) error { return nil }

func (qubesBackend) Start(_ context.Context, r Request) (Guest, error) {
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
