package plan

import (
	"fmt"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/gateway"
)

// checkEnv refuses a profile that would pass an API key into the guest.
func checkEnv(profile config.Profile) error {
	for _, variable := range profile.Env {
		if slices.Contains(gateway.KeyVariables(""), string(variable)) {
			return profile.ErrorAt(failure.Hint(fmt.Errorf("env would give %s to the agent", variable),
				"take it out: the gateway adds the key, and the agent gets a placeholder"), "env")
		}
	}
	return nil
}
