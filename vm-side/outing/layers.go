package outing

import (
	"os"
	"os/exec"
	"time"

	"qubicle/internal/config"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/run"
)

// A guest that has done its work is left time to delete a large workspace.
const (
	tidyPatience  = time.Minute
	abortPatience = 3 * time.Second
)

func resolve(layer config.Layer) config.Layer {
	switch {
	case layer != config.Auto:
		return layer
	case qrexec.InQube():
		return config.Qubes
	}
	return config.Sandbox
}

// guest is a call to qubicle.Run.
type guest struct {
	*qrexec.Client
	local bool
}

func dial(layer config.Layer, profile config.Profile) (*guest, error) {
	call := qrexec.Call{Source: qrexec.Local, Service: run.Service, Argument: profile.Name}
	g := &guest{local: layer != config.Qubes}
	self, err := os.Executable()
	switch {
	case err != nil:
	case g.local:
		g.Client, err = qrexec.Spawn(exec.Command(self, "serve", run.Service), call)
	default:
		g.Client, err = qrexec.Dial("@dispvm:"+string(profile.DispVM), call)
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

// end hangs up, and leaves nothing of a local guest.
func (g *guest) end(orderly bool) {
	switch {
	case g == nil:
	case !g.local:
		g.Wait(abortPatience) // the disposable goes away without us
	case orderly:
		g.Wait(tidyPatience)
	default:
		g.Wait(abortPatience)
		run.SweepScratch()
	}
}
