package plan

import (
	"qubicle/internal/config"
	"qubicle/vm-side/host/backend"
)

// LoadConfig reads the configuration, and checks the names of its layers.
func LoadConfig() (*config.Config, error) {
	c, err := config.Load()
	if err != nil {
		return nil, err
	}
	return c, c.CheckLayers(backend.Choices())
}

// LoadProfile returns one profile of the configuration.
func LoadProfile(name string) (config.Profile, error) {
	c, err := LoadConfig()
	if err != nil {
		return config.Profile{}, err
	}
	return c.Profile(name)
}
