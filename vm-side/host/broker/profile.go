package broker

import (
	"cmp"

	"qubicle/internal/config"
	"qubicle/internal/syntax"
	"qubicle/vm-side/host/plan"
)

// ProfileForCalls needs no profile of that name here if the gateway and vault are
// other qubes: there it is only the argument of a call.
func ProfileForCalls(profileName string, layer config.Layer) (config.Profile, error) {
	c, err := plan.LoadConfig()
	if err != nil {
		return config.Profile{}, err
	}
	profile, missing := c.Profile(profileName)
	if missing != nil {
		profile, _ = c.Profile(config.DefaultProfile)
		profile.Name = profileName
	}
	profile.Layer = cmp.Or(layer, profile.Layer)
	if InOtherQubes(profile) && syntax.IsProfile(profileName) {
		return profile, nil
	}
	return profile, missing
}
