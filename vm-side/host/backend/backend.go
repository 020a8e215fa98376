// Package backend starts a guest on each layer. To add a layer, implement Backend
// and add a row to Layers. The runner, --layer, doctor and probe all read that table.
package backend

import (
	"context"
	"io"
	"slices"
	"time"

	"qubicle/internal/config"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox/container"
)

// Backend is one way to start a guest.
type Backend interface {
	// Check returns an error if the layer cannot give what the request asks for. It
	// starts nothing. A layer never gives less than was asked without an error.
	Check(request Request) error
	// Start starts a guest that serves qubicle.Run.
	Start(ctx context.Context, request Request) (Guest, error)
}

// Request describes the guest that a run needs.
type Request struct {
	Profile config.Profile
	// Plan is what the guest will be told. Start takes out what the layer itself enforces.
	Plan *runproto.Plan
	// Project is the top folder of the project on this machine.
	Project string
	// Scratch is a folder for Start's files, which is removed when the run ends.
	Scratch string
	// Run is the run's ID, and Say prints a message to its user.
	Run string
	Say func(format string, args ...any)
	// Isolation is where Start describes what the layer itself provides.
	Isolation *runproto.Isolation
}

func (r Request) say(text string) { r.Say("%s", text) }

// Guest is the byte stream of a call to qubicle.Run.
type Guest interface {
	io.ReadWriteCloser
	// Greet exchanges the greetings, and explains why if the guest does not answer in time.
	Greet(ctx context.Context, version int, timeout time.Duration) error
	// Wait ends the call, and lets a guest that has finished clean up.
	Wait()
	// Kill ends the call and the guest.
	Kill()
	// Explain says why a guest that went away did so.
	Explain() error
	// Stderr returns the last that the guest wrote there, escaped.
	Stderr() string
}

// Layer is a row of the table of layers.
type Layer struct {
	Name config.Layer
	Backend
	// Container is set if the command runs in a container even with no image.
	Container bool
	// OwnKernel is set if the guest does not share this machine's kernel.
	OwnKernel bool
	// Bare is set if the guest runs inside the container, where it can make no sandbox.
	Bare bool
	// Remote is set if the guest is across a network. It ends unless the caller sends a heartbeat.
	Remote bool
	// OtherQubes is set if the guest, the gateway and the vault are other qubes. The
	// paths in a plan are then not this machine's.
	OtherQubes bool
}

// The names of the layers.
const (
	Sandbox    config.Layer = "sandbox"
	Container  config.Layer = "container"
	VM         config.Layer = "vm"
	Qubes      config.Layer = "qubes"
	Kubernetes config.Layer = "kubernetes"
)

// Layers lists the layers, those of one machine from the weakest to the strongest.
var Layers = []Layer{
	{Name: Sandbox, Backend: sandboxBackend{}},
	{Name: Container, Backend: localBackend{}, Container: true},
	{Name: VM, Backend: vmBackend{}, OwnKernel: true},
	{Name: Qubes, Backend: qubesBackend{}, OwnKernel: true, OtherQubes: true},
	{Name: Kubernetes, Backend: kubernetesBackend{}, OwnKernel: true, Bare: true, Remote: true},
}

// Choices lists what --layer and a profile's layer may say.
func Choices() []string {
	choices := []string{string(config.Auto)}
	for _, layer := range Layers {
		choices = append(choices, string(layer.Name))
	}
	return choices
}

// Find returns the layer with this name.
func Find(name config.Layer) (Layer, bool) {
	i := slices.IndexFunc(Layers, func(layer Layer) bool { return layer.Name == name })
	if i < 0 {
		return Layer{}, false
	}
	return Layers[i], true
}

// Choose returns the layer that a profile names, or the one that auto stands for.
func Choose(profile config.Profile) Layer {
	name := profile.Layer
	switch {
	case name != config.Auto:
	case qrexec.InQube():
		name = Qubes
	default:
		name = Local(profile)
	}
	layer, _ := Find(name) // the name was checked when it was read
	if layer.Name == Container && (container.Engine{Runtime: string(profile.Runtime)}).OwnKernel() {
		layer.Backend, layer.OwnKernel, layer.Bare = runtimeBackend{}, true, true
	}
	return layer
}

// Local returns the lightest layer on this machine that can run the profile.
func Local(profile config.Profile) config.Layer {
	if profile.Image != "" || profile.Devcontainer || len(profile.Sidecars) > 0 || profile.Runtime != "" {
		return Container
	}
	return Sandbox
}

func (r Request) call() qrexec.Call {
	return qrexec.Call{Source: qrexec.Local, Service: runproto.Service, Argument: r.Profile.Name}
}
