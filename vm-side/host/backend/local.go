package backend

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/private"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/scratch"
	"qubicle/vm-side/sandbox/trust"
)

const (
	// cleanUpTimeout lets a guest that has finished delete a large workspace.
	cleanUpTimeout = time.Minute
	// abortTimeout is how long any other guest may take to exit before it is killed.
	abortTimeout = 3 * time.Second
)

func resolveSandbox(r Request, p *Placement) error {
	p.Start = r.startHere
	switch {
	case r.Plan.NoSandbox:
		return failure.Hint(errors.New("--no-sandbox would leave nothing around the command on the sandbox layer"), "add --layer container")
	case r.Plan.Image != "":
		return failure.Hint(errors.New("the sandbox layer has no image"), "use --layer container, or leave the image out")
	case r.Profile.Devcontainer || len(r.Plan.Sidecars) > 0:
		return failure.Hint(errors.New("the sandbox layer has no dev container and no sidecar"), "use --layer container")
	case r.Plan.Runtime != "":
		return failure.Hint(errors.New("the sandbox layer has no runtime, and would be weaker than the profile asks"), "use --layer container")
	case r.Plan.Docker:
		return errDockerNeedsMachine
	}
	return nil
}

func resolveContainer(r Request, p *Placement) error {
	ownKernel := container.EngineOf(r.Plan).OwnKernel()
	switch {
	case r.Plan.Docker:
		return errDockerNeedsMachine
	case r.Plan.Resources.Disk > 0 && (r.Plan.NoSandbox || ownKernel || len(r.Plan.Sidecars) > 0 || r.Profile.Devcontainer):
		return r.Profile.ErrorAt(failure.Hint(errors.New("disk cannot limit what a container writes to its own system"), "use --layer vm"), "disk")
	}
	if err := checkLinks(string(r.Plan.Image)); err != nil {
		return err
	}
	if ownKernel {
		return resolveRuntime(r, p)
	}
	p.Start = r.startHere
	return r.checkEngine()
}

// startHere runs the guest as a child process. Its plan tells it whether to put a container around the sandbox.
func (r Request) startHere(context.Context, Site) (Guest, error) {
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(guest, "serve", runproto.Service)
	cmd.Env = append(private.WithoutKeys(os.Environ()), "PATH="+sandbox.UserPath)
	return startChild(cmd, r)
}

// checkLinks refuses a root folder, kernel or disk that a sandbox could have pointed elsewhere.
func checkLinks(paths ...string) (err error) {
	for _, path := range paths {
		if container.IsFolder(path) {
			err = errors.Join(err, trust.CheckLinks(xdg.Expand(path)))
		}
	}
	return err
}

// childGuest is a guest whose files are on this machine.
type childGuest struct{ *dial.Client }

func startChild(cmd *exec.Cmd, r Request) (Guest, error) {
	client, err := dial.Child(cmd, r.call())
	if err != nil {
		return nil, err
	}
	return childGuest{client}, nil
}

func (g childGuest) Connect(ctx context.Context, timeout time.Duration) (runproto.Isolation, error) {
	return runproto.Isolation{}, g.Greet(ctx, runproto.Version, timeout)
}

func (g childGuest) End(finished bool) {
	if finished {
		g.Wait(cleanUpTimeout)
		return
	}
	g.Wait(abortTimeout)
	scratch.Sweep()
}
