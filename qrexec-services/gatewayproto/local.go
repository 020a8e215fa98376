package gatewayproto

import (
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/usage"
)

// Outside Qubes OS, qubicle starts a gateway for each call, which it relays to stdin and stdout.
// Descriptor 3 is a socket on which qubicle does what dom0 and the gateway's own qube would.
// It carries a Setup, and then a stream for each Note and its Reply.

// LocalCommand is the argument that starts such a gateway. The version of qubicle follows it.
const LocalCommand = "_local"

// The largest Setup, and the largest Note or reply.
const (
	MaxSetup = 32 << 20
	MaxNote  = 1 << 20
)

// Setup describes the call. The variables that hold keys are in the gateway's environment.
type Setup struct {
	// Config is the text of the file at Path, which the gateway cannot read.
	Path, Config, Profile string
	// Allow replaces the profile's list. APIs are offered even if the profile has no table for them.
	Allow, APIs []string
	// Client names the caller in prompts, and Run is whose budget it spends.
	Client, Run string
	// RulesOnly leaves the git rules out, and refuses an unlisted host without a question.
	RulesOnly bool
	// Servers are further APIs, by name.
	Servers map[string]Server
}

// Server is one of the user's remote MCP servers. Key goes into Header.
type Server struct{ Upstream, Header, Key string }

// KeyWish asks for the key from an API's key_command, and for another than Rejected if there is one.
type KeyWish struct{ API, Rejected string }

// Package asks for the versions that the user's lock files have.
type Package struct{ Kind, Name string }

// AnyVersion is the answer for a Go module that go.sum names, and for the start of such a module's path.
const AnyVersion = "*"

// Reply answers a Note.
type Reply struct {
	approve.Reply
	Key      string   `json:",omitempty"`
	Versions []string `json:",omitempty"`
}

// Note is what the gateway says to qubicle. One field is set, and the first Note has Ready.
type Note struct {
	Ready    *Ready           `json:",omitempty"`
	Question *approve.Connect `json:",omitempty"`
	// Widened asks whether the user has allowed this destination since the run began.
	Widened string   `json:",omitempty"`
	Key     *KeyWish `json:",omitempty"`
	Locked  *Package `json:",omitempty"`
	// Record is a line for the audit log.
	Record []byte        `json:",omitempty"`
	Usage  *usage.Report `json:",omitempty"`
}

// Ready says what the gateway has made of its configuration.
type Ready struct {
	Problem  string
	Warnings []string
	// Redirections has, for each API, an exported address to which the user must agree.
	Redirections map[string]string
}
