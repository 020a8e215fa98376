package outing

import (
	"cmp"
	"fmt"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/untrusted"
)

// Choices are the settings that the user named on the command line. An empty one was not named.
type Choices struct {
	Profile, Image string
	Layer          config.Layer
	Timeout        config.Duration
}

// Configure loads the profile and applies the choices. A run that continues
// another keeps whatever restricted that one, unless the user has named something else.
func (o *Outing) Configure(named Choices) error {
	var earlier Choices
	if from := o.From; from != nil {
		earlier = Choices{from.Profile, string(from.Image), config.Layer(from.Layer), config.Duration(from.Timeout)}
	}
	profile, err := config.LoadProfile(cmp.Or(named.Profile, earlier.Profile, config.DefaultProfile))
	if err != nil && named.Profile == "" && o.From != nil {
		return fmt.Errorf("run %s used the profile %s, and --profile names no other: %w", o.From.ID, earlier.Profile, err)
	} else if err != nil {
		return err
	}
	if o.From != nil && o.From.Layer != importLayer {
		profile.Layer, profile.Image = inheritIsolation(earlier, named, profile)
	}
	o.timeoutFlag = cmp.Or(named.Timeout, earlier.Timeout)
	profile.Layer, profile.Image = cmp.Or(named.Layer, profile.Layer), cmp.Or(named.Image, profile.Image)
	profile.Timeout = cmp.Or(o.timeoutFlag, profile.Timeout)
	o.Profile = profile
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
	if cmp.Or(named.Layer, layer) == config.Sandbox && earlier.Layer != config.Sandbox && image == earlier.Image {
		image = ""
	}
	if layer == config.Sandbox && profile.Layer != config.Sandbox && cmp.Or(named.Image, image) != "" {
		layer = config.Container
	}
	return layer, image
}

// describeInherited says what a run that continues another runs with.
func (o *Outing) describeInherited(layer config.Layer) string {
	settings := []string{"profile " + o.Profile.Name, "layer " + string(layer)}
	if o.plan.Image != "" {
		settings = append(settings, "image "+untrusted.Name(string(o.plan.Image)))
	}
	if o.Profile.Timeout > 0 {
		settings = append(settings, "timeout "+o.Profile.Timeout.String())
	}
	if o.Profile.Memory > 0 {
		settings = append(settings, "memory "+o.Profile.Memory.String())
	}
	if o.Profile.Pids > 0 {
		settings = append(settings, fmt.Sprintf("pids %d", o.Profile.Pids))
	}
	text := fmt.Sprintf("continuing run %s with %s", o.From.ID, strings.Join(settings, ", "))
	if o.From.NoSandbox && !o.NoSandbox {
		text += "\nthat run had --no-sandbox, which is not kept; give it again if you want it"
	}
	return text
}
