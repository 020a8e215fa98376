package runproto

import "time"

// The arguments with which this program is a pod's first process, and with which it serves the pod's one call.
// Each is followed by a Pod in JSON.
const (
	PodCommand     = "_pod"
	PodCallCommand = "_pod-call"
)

// Pod is what the caller tells both of them.
type Pod struct {
	// Profile is the argument of the call.
	Profile string `json:"profile"`
	// Silence is how long the caller may take to call, and then to send anything, before the pod ends.
	Silence time.Duration `json:"silence"`
	// Unreachable has addresses that the pod must not reach, besides the cluster's API and DNS.
	Unreachable []string `json:"unreachable,omitempty"`
}

// NodeVariable has the address of the pod's node.
const NodeVariable = "QUBICLE_NODE"
