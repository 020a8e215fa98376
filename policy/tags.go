package policy

// The tags by which the shipped policy knows qubes.
const (
	TagAgent   = "qubicle-agent" // a template for agents, and so its disposables
	TagGateway = "qubicle-gateway"
	TagVault   = "qubicle-vault"

	// A profile's name follows each of these.
	TagAgentOf  = "qubicle-agent-"
	TagClientOf = "qubicle-client-"
	TagSignerOf = "qubicle-signer-"
)
