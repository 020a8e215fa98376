package config

import "fmt"

// Layer names the boundary around a run. Only the caller knows which layers
// exist, so it checks the name with CheckLayers.
type Layer string

// Auto lets the caller choose a layer.
const Auto Layer = "auto"

// Check returns an error unless l is one of known.
func (l Layer) Check(known []string) error { return oneOf(&l, string(l), "a layer", known...) }

// CheckLayers returns an error for a profile whose layer is not one of known.
func (c *Config) CheckLayers(known []string) error {
	for _, name := range c.Names() {
		profile, _ := c.Profile(name) // each of Names exists
		if err := profile.Layer.Check(known); err != nil {
			return profile.ErrorAt(fmt.Errorf("profile.%s.layer: %w", name, err), "layer")
		}
	}
	return nil
}
