package policy

// The tags by which the shipped policy knows qubes.
const (
	TagAgent   = "qubicle-agent"  // a template for agents, and so its disposables
	TagChecks  = "qubicle-checks" // one of those templates that belongs to no profile, and so reaches nothing
	TagGateway = "qubicle-gateway"
	TagVault   = "qubicle-vault"

	// A profile's name follows each of these.
	TagAgentOf  = "qubicle-agent-"
	TagClientOf = "qubicle-client-"
	TagSignerOf = "qubicle-signer-"
)
