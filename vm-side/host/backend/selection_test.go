package backend

import (
	"testing"

	"qubicle/internal/config"
)

func TestInheritIsolation(t *testing.T) {
	inContainer := Selection{Profile: "p", Layer: Container, Image: "old"}
	inSandbox := Selection{Profile: "p", Layer: Sandbox}
	for name, c := range map[string]struct {
		earlier, named Selection
		profile        config.Profile
		layer          config.Layer
		image          string
	}{
		"nothing named":           {inContainer, Selection{}, config.Profile{Name: "p", Layer: Sandbox}, Container, "old"},
		"a silent profile":        {inContainer, Selection{}, config.Profile{Name: "q", Layer: config.Auto}, Container, "old"},
		"a profile with its own":  {inContainer, Selection{}, config.Profile{Name: "q", Layer: VM, Image: "new"}, VM, "new"},
		"a layer with no image":   {inContainer, Selection{Layer: Sandbox}, config.Profile{Name: "p", Layer: config.Auto}, Container, ""},
		"an image needs a layer":  {inSandbox, Selection{Image: "new"}, config.Profile{Name: "p", Layer: config.Auto}, Container, ""},
		"the profile has changed": {inSandbox, Selection{}, config.Profile{Name: "p", Layer: config.Auto, Image: "new"}, Sandbox, ""},
	} {
		if layer, image := inheritIsolation(c.earlier, c.named, c.profile); layer != c.layer || image != c.image {
			t.Errorf("%s: got %s and %q, want %s and %q", name, layer, image, c.layer, c.image)
		}
	}
}
