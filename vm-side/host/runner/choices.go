package runner

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/plan"
)

// Choices are the settings that the user named on the command line. An empty one was not named.
type Choices struct {
	Profile, Image string
	Layer          config.Layer
	Timeout        time.Duration
}

// Configure loads the profile and applies the choices. A run that continues
// another keeps whatever restricted that one, unless the user has named something else.
func (r *Runner) Configure(named Choices) error {
	var earlier Choices
	if from := r.From; from != nil {
		earlier = Choices{from.Profile, string(from.Image), config.Layer(from.Layer), from.Timeout}
	}
	profile, err := plan.LoadProfile(cmp.Or(named.Profile, earlier.Profile, config.DefaultProfile))
	if err != nil && named.Profile == "" && r.From != nil {
		return fmt.Errorf("run %s used the profile %s, and --profile names no other: %w", r.From.ID, earlier.Profile, err)
	} else if err != nil {
		return err
	}
	if r.From != nil && r.From.Layer != ImportLayer {
		profile.Layer, profile.Image = inheritIsolation(earlier, named, profile)
	}
	r.timeoutFlag = cmp.Or(named.Timeout, earlier.Timeout)
	profile.Layer, profile.Image = cmp.Or(named.Layer, profile.Layer), cmp.Or(named.Image, profile.Image)
	profile.Timeout = cmp.Or(config.Duration(r.timeoutFlag), profile.Timeout)
	r.Profile = profile
	return nil
}

// inheritIsolation returns the layer and image of the earlier run, unless another
// profile sets its own or they do not go with what the user named.
func inheritIsolation(earlier, named Choices, profile config.Profile) (config.Layer, string) {
	layer, image := earlier.Layer, earlier.Image
	if profile.Name != earlier.Profile {
		image = cmp.Or(profile.Image, image)
		if profile.Layer != config.Auto {
			layer = profile.Layer
		}
	}
	if cmp.Or(named.Layer, layer) == backend.Sandbox && earlier.Layer != backend.Sandbox && image == earlier.Image {
		image = ""
	}
	if layer == backend.Sandbox && profile.Layer != backend.Sandbox && cmp.Or(named.Image, image) != "" {
		layer = backend.Container
	}
	return layer, image
}

// describeInherited says what a run that continues another runs with.
func (r *Runner) describeInherited() string {
	settings := []string{"profile " + r.Profile.Name, "layer " + string(r.layer.Name)}
	if r.plan.Image != "" {
		settings = append(settings, "image "+untrusted.Name(string(r.plan.Image)))
	}
	if r.Profile.Timeout > 0 {
		settings = append(settings, "timeout "+r.Profile.Timeout.String())
	}
	if r.Profile.Memory > 0 {
		settings = append(settings, "memory "+r.Profile.Memory.String())
	}
	if r.Profile.Pids > 0 {
		settings = append(settings, fmt.Sprintf("pids %d", r.Profile.Pids))
	}
	text := fmt.Sprintf("continuing run %s with %s", r.From.ID, strings.Join(settings, ", "))
	if r.From.NoSandbox && !r.NoSandbox {
		text += "\nthat run had --no-sandbox, which is not kept; give it again if you want it"
	}
	return text
}
