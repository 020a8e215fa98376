package backend

import (
	"context"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/runproto"
)

var disposableLife = Life{
	Warning: "dom0 will soon kill this disposable for its age", Ending: "dom0 was about to kill its disposable", Setting: "max_life in the pillar",
}

// resolveQubes leaves the rest to dom0's policy, which decides when the call is made.
func resolveQubes(r Request, p *Placement) error {
	p.sendFolders()
	p.Plan.Search = runproto.SearchNoSystem // searching the template would slow every disposable's start
	p.machine = exact.List{string(r.Profile.DispVM)}
	if r.IsCheck { // whose template has the same programs, so it can use a stored setup
		r.Profile.DispVM = r.Profile.CheckDispVM
	}
	p.Start = func(context.Context, Site) (Guest, error) { return StartDisposable(r.Profile) }
	return r.checkOwnMachine()
}

// StartDisposable calls a new DisposableVM.
func StartDisposable(profile config.Profile) (Guest, error) {
	client, err := dial.Qube("@dispvm:"+string(profile.DispVM), Request{Profile: profile}.call())
	if err != nil {
		return nil, err
	}
	return disposable{childGuest{client}}, nil
}

// disposable needs no time to clean up, because Qubes deletes it.
type disposable struct{ childGuest }

func (d disposable) End(bool) { d.Wait(abortTimeout) }
