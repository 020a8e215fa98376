package outing

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/run"
	"qubicle/vm-side/container"
	"qubicle/vm-side/microvm"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/scratch"
	"qubicle/vm-side/trust"
)

// A guest that has done its work is left time to delete a large workspace.
const (
	tidyPatience  = time.Minute
	abortPatience = 3 * time.Second
)

// Resolve returns the layer that auto stands for.
func Resolve(layer config.Layer, image string) config.Layer {
	switch {
	case layer != config.Auto:
		return layer
	case qrexec.InQube():
		return config.Qubes
	case image != "":
		return config.Container
	}
	return config.Sandbox
}

// chooseWalls completes the plan. What was asked for and cannot be had is an
// error, never a quiet step down.
func (o *Outing) chooseWalls() (layer config.Layer, err error) {
	image := o.Profile.Image
	layer = Resolve(o.Profile.Layer, image)
	switch {
	case layer == config.Sandbox && o.NoSandbox:
		return "", failure.Hint(errors.New("--no-sandbox would leave nothing around the command on the sandbox layer"), "add --layer container")
	case layer == config.Sandbox && image != "":
		return "", failure.Hint(errors.New("the sandbox layer has no image"), "use --layer container, or leave the image out")
	case image == container.Devcontainer:
		image, err = container.DevcontainerImage(o.Project.Root)
	case strings.HasPrefix(image, "."):
		image, err = filepath.Abs(image)
	}
	for _, path := range []string{image, string(o.Profile.VM.Kernel), string(o.Profile.VM.Disk)} {
		if container.IsFolder(path) && layer != config.Qubes {
			err = errors.Join(err, trust.CheckLinks(xdg.Expand(path)))
		}
	}
	o.plan.Container, o.plan.Image, o.plan.NoSandbox = layer == config.Container || image != "", exact.String(image), o.NoSandbox
	return layer, err
}

// guest is a call to qubicle.Run.
type guest struct {
	*dial.Client
	local bool
}

func (o *Outing) call(ctx context.Context, layer config.Layer) (*guest, error) {
	profile := o.Profile
	call := qrexec.Call{Source: qrexec.Local, Service: run.Service, Argument: profile.Name}
	g := &guest{local: layer != config.Qubes}
	self, err := os.Executable()
	switch {
	case err != nil:
	case layer == config.MicroVM:
		g.Client, err = o.boot(ctx, call)
	case g.local:
		cmd := exec.Command(self, "serve", run.Service)
		cmd.Env = append(process.EnvWithout(os.Environ(), gateway.KeyVariables("")...), "PATH="+sandbox.UserPath)
		g.Client, err = dial.Child(cmd, call)
	default:
		g.Client, err = dial.Qube("@dispvm:"+string(profile.DispVM), call)
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (o *Outing) boot(ctx context.Context, call qrexec.Call) (*dial.Client, error) {
	shown, err := o.plan.WithPrograms(sandbox.View{})
	if err != nil {
		return nil, err
	}
	switch image := string(o.plan.Image); {
	case image == "" || o.Profile.VM.Disk != "": // a disk brings its own
	case container.IsFolder(image):
		shown.Expose(xdg.Expand(image))
	default:
		archive := filepath.Join(o.run.Scratch(), "image.tar")
		if err := container.Save(ctx, image, archive); err != nil {
			return nil, err
		}
		shown.Add(sandbox.ReadOnly, archive, microvm.ImageArchive)
	}
	cmd, err := microvm.Command(o.Profile, shown, microvm.Needs{Root: o.NoSandbox && !o.plan.Container, Podman: o.plan.Container})
	if err != nil {
		return nil, err
	}
	o.plan.Limits.Memory = 0 // it is the machine's size
	return dial.Child(cmd, call)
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
		scratch.Sweep()
	}
}
