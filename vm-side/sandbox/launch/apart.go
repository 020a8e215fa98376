package launch

import "qubicle/vm-side/sandbox"

// Under exec, a qubicle-guest of its own provides the Services, so that qubicle parses nothing that
// the command sends. Its stdin and stdout are for DialCaller. On descriptor 3 it reads one
// NetworkRequest after the other, and sends a NetworkReply for each.

// NetworkCommand is the argument that starts that process.
const NetworkCommand = "_network"

// NetworkRequest makes the calls if it is the first. An empty one asks only for the reply.
type NetworkRequest struct {
	// Profile is the argument of the calls if they go to other qubes. NoVault leaves one out.
	Profile string `json:",omitempty"`
	NoVault bool   `json:",omitempty"`
	// Job and Site are for ConfigureJob.
	Job  *sandbox.Job `json:",omitempty"`
	Site Site         `json:",omitzero"`
	// Serve is followed by Process.HandOverNetwork.
	Serve bool `json:",omitempty"`
}

// NetworkReply says how the calls stand. One that has a Notice comes unasked.
type NetworkReply struct {
	Notice, Problem                     string
	HasNetwork, SignsCommits, SignsTags bool
	Denied                              []string
	Job                                 *sandbox.Job
}
