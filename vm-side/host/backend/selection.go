package backend

import (
	"cmp"
	"errors"
	"fmt"

	"qubicle/internal/config"
)

// Selection is what chooses a run's layer and image. An empty field chooses nothing.
type Selection struct {
	Profile, Image string
	Layer          config.Layer
	// Devcontainer is nil unless it is a yes or a no.
	Devcontainer     *bool
	DevcontainerName string
}

// Select returns the profile with the layer and the image that the user has named. Where they
// have named none, it keeps those of the earlier run that is continued, if there is one.
func Select(profile config.Profile, named Selection, earlier *Selection) (config.Profile, error) {
	image := named.Image
	if earlier != nil {
		profile.Layer, profile.Image = inheritIsolation(*earlier, named, profile)
	}
	if earlier != nil && Find(earlier.Layer).Remote {
		image = cmp.Or(image, earlier.Image)
	}
	profile.Layer, profile.Image = cmp.Or(named.Layer, profile.Layer), cmp.Or(named.Image, profile.Image)
	if profile.Layer == Kubernetes && image != "" {
		if err := profile.Kubernetes.Image.UnmarshalText([]byte(image)); err != nil {
			return profile, fmt.Errorf("--image: %w", err)
		}
	}

	if earlier != nil && (earlier.Profile == profile.Name || profile.DevcontainerName == "") {
		profile.DevcontainerName = cmp.Or(earlier.DevcontainerName, profile.DevcontainerName)
	}
	profile.DevcontainerName = cmp.Or(named.DevcontainerName, profile.DevcontainerName)
	switch {
	case named.Devcontainer != nil && *named.Devcontainer && named.Image != "":
		return profile, errors.New("--devcontainer and --image each choose the image; give one of them")
	case named.Devcontainer != nil:
		profile.Devcontainer = *named.Devcontainer
	case named.Image != "":
		profile.Devcontainer = false
	case earlier != nil && (earlier.Profile == profile.Name || *earlier.Devcontainer && profile.Image == ""):
		profile.Devcontainer = *earlier.Devcontainer && named.Layer != Sandbox
	}
	if profile.Devcontainer {
		profile.Image = ""
		if earlier != nil && named.Layer == "" && profile.Layer == Sandbox {
			profile.Layer = Container
		}
	}
	return profile, nil
}

// inheritIsolation returns the layer and image of the earlier run, unless another
// profile sets its own or they do not go with what the user named.
func inheritIsolation(earlier, named Selection, profile config.Profile) (config.Layer, string) {
	layer, image := earlier.Layer, earlier.Image
	if Find(layer).Remote { // whose image is not on this machine
		image = profile.Image
	}
	if profile.Name != earlier.Profile {
		image = cmp.Or(profile.Image, image)
		if profile.Layer != config.Auto {
			layer = profile.Layer
		}
	}
	if cmp.Or(named.Layer, layer) == Sandbox && earlier.Layer != Sandbox && image == earlier.Image {
		image = ""
	}
	if layer == Sandbox && profile.Layer != Sandbox && cmp.Or(named.Image, image) != "" {
		layer = Container
	}
	return layer, image
}
