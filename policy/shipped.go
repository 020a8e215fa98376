package policy

import _ "embed" // for the shipped files

var (
	//go:embed 31-qubicle-profiles.policy
	profiles string
	//go:embed 32-qubicle.policy
	common string
)

// Shipped returns the text of Qubicle's own policy files, by name, for programs that use this package.
func Shipped() map[string]string {
	return map[string]string{"31-qubicle-profiles.policy": profiles, "32-qubicle.policy": common}
}
