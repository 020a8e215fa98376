package outing

import (
	"testing"

	"qubicle/internal/config"
)

func TestInheritIsolation(t *testing.T) {
	inContainer := Choices{Profile: "p", Layer: config.Container, Image: "old"}
	inSandbox := Choices{Profile: "p", Layer: config.Sandbox}
	for name, c := range map[string]struct {
		earlier, named Choices
		profile        config.Profile
		layer          config.Layer
		image          string
	}{
		"nothing named":           {inContainer, Choices{}, config.Profile{Name: "p", Layer: config.Sandbox}, config.Container, "old"},
		"a silent profile":        {inContainer, Choices{}, config.Profile{Name: "q", Layer: config.Auto}, config.Container, "old"},
		"a profile with its own":  {inContainer, Choices{}, config.Profile{Name: "q", Layer: config.MicroVM, Image: "new"}, config.MicroVM, "new"},
		"a layer with no image":   {inContainer, Choices{Layer: config.Sandbox}, config.Profile{Name: "p", Layer: config.Auto}, config.Container, ""},
		"an image needs a layer":  {inSandbox, Choices{Image: "new"}, config.Profile{Name: "p", Layer: config.Auto}, config.Container, ""},
		"the profile has changed": {inSandbox, Choices{}, config.Profile{Name: "p", Layer: config.Auto, Image: "new"}, config.Sandbox, ""},
	} {
		if layer, image := inheritIsolation(c.earlier, c.named, c.profile); layer != c.layer || image != c.image {
			t.Errorf("%s: got %s and %q, want %s and %q", name, layer, image, c.layer, c.image)
		}
	}
}
