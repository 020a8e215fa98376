package broker

import (
	"cmp"
	"os"

	"qubicle/internal/config"
	"qubicle/internal/syntax"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/plan"
)

// ProfileForCalls returns the profile to use for calls to the gateway and the vault. If
// those are other qubes, the profile need not exist on this machine, because its name is
// only the argument of the call.
func ProfileForCalls(profileName string, layer config.Layer) (config.Profile, error) {
	c, err := plan.LoadConfig()
	if err != nil {
		return config.Profile{}, err
	}
	profileName = cmp.Or(profileName, os.Getenv(plan.ProfileVariable), config.DefaultProfile)
	profile, missing := c.Profile(profileName)
	if missing != nil {
		profile, _ = c.Profile(config.DefaultProfile)
		profile.Name = profileName
	}
	profile.Layer = cmp.Or(layer, profile.Layer)
	if backend.Choose(profile).OtherQubes && syntax.IsProfile(profileName) {
		return profile, nil
	}
	return profile, missing
}
