// Package gatewayproto defines all that the gateway and its callers say to each other.
package gatewayproto

import (
	"errors"

	"github.com/libp2p/go-yamux/v5"

	"qubicle/qrexec-services/offer"
)

// Service is qubicle.Gateway.
var Service = offer.Service[Hello]{Name: "qubicle.Gateway", Version: 2}

// The kinds of stream, all opened by the guest.
const (
	StreamTunnel      = 't' // "host:port", a Verdict, then the connection's bytes
	StreamAPI         = 'h' // an API's name, then HTTP/1.1
	StreamOrigin      = 'i' // the "host:port" of one of Hello.Intercepted, then HTTP/1.1
	StreamAuthorities = 'c' // an empty name; the certificates of ca_file come back, as PEM
	StreamUsage       = 'u' // an empty name; a usage.Report with the call's total comes back whenever that changes
)

const (
	// MaxMessage bounds every frame on a stream but a report.
	MaxMessage = 4 << 10
	// MaxReport bounds a usage.Report.
	MaxReport = 64 << 10
	// MaxAuthorities is the size of the largest ca_file, which may be a system's whole bundle.
	MaxAuthorities = 1 << 20
	// MaxHeader bounds the headers of a request or a response.
	MaxHeader = 64 << 10
)

// Hello is the gateway's offer.
type Hello struct {
	APIs []Offer `json:"apis,omitempty"`
	// Loopback lists the loopback addresses and ports that rules allow. Programs do not use a proxy
	// for loopback, so the guest listens on these itself.
	Loopback []string `json:"loopback,omitempty"`
	// Intercepted has the scheme of each "host:port" whose requests belong on a StreamOrigin.
	Intercepted map[string]string `json:"intercepted,omitempty"`
	// Repositories has the addresses of the git rules.
	Repositories []string `json:"repositories,omitempty"`
	// Registries has the kinds that have a table, and Forges the hosts at which pull requests can be opened.
	Registries []string `json:"registries,omitempty"`
	Forges     []string `json:"forges,omitempty"`
	// HasAuthorities is set if the guest should trust the certificates of a StreamAuthorities.
	HasAuthorities bool     `json:"authorities,omitempty"`
	Warnings       []string `json:"warnings,omitempty"`
}

// Verdict answers a request for a tunnel. The zero value means that the tunnel is open.
type Verdict struct {
	// Denied is true for a refusal, and false for a host that could not be reached.
	Denied  bool   `json:"denied,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Provider is set if the host is a model provider's. Problem then says what to do.
	Provider bool `json:"provider,omitempty"`
	// Intercepted is set if the host has turned out to be a registry's storage. It takes HTTPS, on a StreamOrigin.
	Intercepted bool `json:"intercepted,omitempty"`
}

// Offer tells the guest which variables point programs at an API.
type Offer struct {
	Name      string `json:"name"`
	URLEnv    string `json:"url_env"`
	URLSuffix string `json:"url_suffix,omitempty"`
	KeyEnv    string `json:"key_env"`
	// Env has further variables, as NAME=value, by which an agent chooses this API.
	Env []string `json:"env,omitempty"`
}

// IdleResetCode is the error code with which the gateway resets a tunnel that has reached the idle limit.
const IdleResetCode = 1

// ErrIdle means that the idle limit ended a connection. The hint is on the same line, because the
// text also goes into the audit log.
var ErrIdle = errors.New("the gateway's idle limit ended the connection; to wait longer, raise idle in the profile's gateway table")

// IsIdleReset reports whether err comes from a tunnel that reached the idle limit.
func IsIdleReset(err error) bool {
	return errors.Is(err, &yamux.StreamError{ErrorCode: IdleResetCode, Remote: true})
}

// RefusalHeader has the kind of registry whose table has refused a request.
const RefusalHeader = "Qubicle-Refused"

// ModulePrefix starts the host in a question about a Go module. Its path follows, with colons for slashes.
const ModulePrefix = "go-module:"
