// Package vault serves qubicle.Sign and qubicle.SshAgent in front of the user's
// own ssh-agent and gpg. A client can list the keys that rules name and ask for
// signatures, and nothing else. No private key passes through this program.
package vault

import (
	"qubicle/qrexec-services/offer"
	"qubicle/split-ssh/vaultconfig"
)

// SignService offers the keys that rules name.
var SignService = offer.Service[[]Key]{Name: "qubicle.Sign", Version: 2}

// AgentService is the bare agent protocol.
const AgentService = "qubicle.SshAgent"

// The kinds of stream, all opened by the client.
const (
	StreamAgent   = 'a' // the agent protocol
	StreamObject  = 'o' // an ObjectRequest, then an ObjectReply
	StreamNotices = 'n' // the reason for each refusal, which the agent protocol cannot carry
)

// MaxMessage bounds every message, as it does in OpenSSH's agent.
const MaxMessage = 256 << 10

// Key is the public side of a key.
type Key struct {
	Fingerprint vaultconfig.Fingerprint `json:"fingerprint"`
	// Blob is an SSH key or certificate in wire format.
	Blob []byte `json:"blob,omitempty"`
	// Comment is an SSH key's comment, or an OpenPGP key's first user ID.
	Comment string `json:"comment"`
	// Uses lists what the rules allow the key to be used for, with or without asking.
	Uses []vaultconfig.Use `json:"uses,omitempty"`

	// signingKey is the OpenPGP key that signs when this one is asked for.
	signingKey string
}

// ObjectRequest asks for a signature over a whole commit or tag.
type ObjectRequest struct {
	// Blob names an SSH key. Without it, Signer names an OpenPGP key as git does.
	Blob   []byte `json:"blob,omitempty"`
	Signer string `json:"signer,omitempty"`
	Object []byte `json:"object"`
}

// ObjectReply has an armoured signature, or the reason why not.
type ObjectReply struct {
	Signature string `json:"signature,omitempty"`
	// Status is gpg's SIG_CREATED line, which git looks for.
	Status  string `json:"status,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}
