// Package backend starts a guest on each layer. To add a layer, write a function that resolves
// a Request, and add a row to Layers. The runner, --layer, doctor and probe all read that table.
package backend

import (
	"slices"

	"qubicle/internal/config"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/host/backend/kube"
)

// Layer is a row of the table of layers.
type Layer struct {
	Name config.Layer
	// resolve completes a Placement, and starts nothing. A layer never gives less than was asked without an error.
	resolve func(Request, *Placement) error
	// Parallel is how many runs of a group start at a time.
	Parallel int
	// Sweep, if set, removes what crashed runs have left, and returns how many it found.
	Sweep func() (int, error)

	// These describe the layer to doctor and probe. Container is set if the command has one even with no image.
	Container, OwnKernel, Remote bool
	// OtherQubes is set if the guest, the gateway and the vault are other qubes.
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
	{Name: Sandbox, resolve: resolveSandbox, Parallel: 4},
	{Name: Container, resolve: resolveContainer, Parallel: 4, Container: true},
	{Name: VM, resolve: resolveVM, Parallel: 4, OwnKernel: true},
	{Name: Qubes, resolve: resolveQubes, Parallel: 4, OwnKernel: true, OtherQubes: true},
	// A pod's start is mostly waiting, and any other is work for this machine.
	{Name: Kubernetes, resolve: resolvePod, Parallel: 16, Sweep: kube.Sweep, OwnKernel: true, Remote: true},
}

// Choices lists what --layer and a profile's layer may say.
func Choices() []string {
	choices := []string{string(config.Auto)}
	for _, layer := range Layers {
		choices = append(choices, string(layer.Name))
	}
	return choices
}

// Find returns the layer with this name, or the zero Layer.
func Find(name config.Layer) Layer {
	if i := slices.IndexFunc(Layers, func(layer Layer) bool { return layer.Name == name }); i >= 0 {
		return Layers[i]
	}
	return Layer{}
}

// Choose returns the layer that a profile names, or the one that auto stands for.
func Choose(profile config.Profile) Layer {
	switch {
	case profile.Layer != config.Auto:
		return Find(profile.Layer) // the name was checked when it was read
	case qrexec.InQube():
		return Find(Qubes)
	}
	return lightest(profile)
}

// lightest returns the lightest layer on this machine that can run the profile.
func lightest(profile config.Profile) Layer {
	if profile.Image != "" || profile.Devcontainer || len(profile.Sidecars) > 0 || profile.Runtime != "" {
		return Find(Container)
	}
	return Find(Sandbox)
}
