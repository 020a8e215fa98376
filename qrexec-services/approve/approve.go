// Package approve defines the protocol of qubicle.Approve: a typed question and the user's answer.
// Package prompt is the server, and package asker is the client.
package approve

import (
	"strings"
	"time"

	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
)

// The service and the version of its protocol.
const (
	Service = "qubicle.Approve"
	Version = 1
)

const (
	// MaxMessage is the most bytes that dom0 reads from a qube.
	MaxMessage = 4 << 10
	// ArrivalTimeout is how long either side waits for the greeting or the question.
	ArrivalTimeout = 10 * time.Second
	// HostCharset has the characters of a host and its port.
	HostCharset = syntax.Alphanumeric + "._-:[]"
)

// Question is a *Sign or a *Connect.
type Question interface {
	// Kind is the argument of qubicle.Approve, which policy decides on.
	Kind() string
}

// MaxClaim is the length, in characters, of a field that the client wrote.
const MaxClaim = 100

// Claim escapes and shortens text from the client so that it fits a field of a question.
func Claim(untrustedText string) string {
	return untrusted.Clip(untrusted.Line(strings.Join(strings.Fields(untrustedText), " ")), MaxClaim)
}

// Sign asks for one signature.
type Sign struct {
	Client  string `json:"client"`
	Profile string `json:"profile"`
	Use     string `json:"use"`
	Key     string `json:"key"`
	// HostKey is the key that signed a login's session. Host is its name in known_hosts, if any.
	HostKey string `json:"host_key,omitempty"`
	Host    string `json:"host,omitempty"`
	// Object is a commit's tree, a tag's target, or the hash of unseen data.
	Object string `json:"object,omitempty"`

	// The client wrote these fields. They are part of the signed data, but nothing verifies them.
	User      string `json:"user,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Tag       string `json:"tag,omitempty"`
	Author    string `json:"author,omitempty"`
	Subject   string `json:"subject,omitempty"`
}

// Kind implements Question.
func (*Sign) Kind() string { return "sign" }

// Connect asks for connections to a host that no rule names.
type Connect struct {
	Client  string `json:"client"`
	Profile string `json:"profile"`
	// Host includes the port. It is ASCII, so that one name cannot imitate another.
	Host string `json:"host"`
}

// Kind implements Question.
func (*Connect) Kind() string { return "connect" }

// Answer is the user's choice.
type Answer string

// The answers.
const (
	Deny   Answer = "deny"
	Once   Answer = "once"
	ForRun Answer = "run"
)

// Label returns the text of the answer's button.
func (a Answer) Label() string {
	return map[Answer]string{Once: "Once", ForRun: "For this run", Deny: "Deny"}[a]
}

// Reply is dom0's response to a question. Reason is set if the answer is Deny.
type Reply struct {
	Answer Answer `json:"answer"`
	Reason string `json:"reason,omitempty"`
}
