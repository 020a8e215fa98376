package runner

import (
	"testing"

	"qubicle/internal/config"
	"qubicle/vm-side/host/backend"
)

func TestInheritIsolation(t *testing.T) {
	inContainer := Choices{Profile: "p", Layer: backend.Container, Image: "old"}
	inSandbox := Choices{Profile: "p", Layer: backend.Sandbox}
	for name, c := range map[string]struct {
		earlier, named Choices
		profile        config.Profile
		layer          config.Layer
		image          string
	}{
		"nothing named":           {inContainer, Choices{}, config.Profile{Name: "p", Layer: backend.Sandbox}, backend.Container, "old"},
		"a silent profile":        {inContainer, Choices{}, config.Profile{Name: "q", Layer: config.Auto}, backend.Container, "old"},
		"a profile with its own":  {inContainer, Choices{}, config.Profile{Name: "q", Layer: backend.VM, Image: "new"}, backend.VM, "new"},
		"a layer with no image":   {inContainer, Choices{Layer: backend.Sandbox}, config.Profile{Name: "p", Layer: config.Auto}, backend.Container, ""},
		"an image needs a layer":  {inSandbox, Choices{Image: "new"}, config.Profile{Name: "p", Layer: config.Auto}, backend.Container, ""},
		"the profile has changed": {inSandbox, Choices{}, config.Profile{Name: "p", Layer: config.Auto, Image: "new"}, backend.Sandbox, ""},
	} {
		if layer, image := inheritIsolation(c.earlier, c.named, c.profile); layer != c.layer || image != c.image {
			t.Errorf("%s: got %s and %q, want %s and %q", name, layer, image, c.layer, c.image)
		}
	}
}
