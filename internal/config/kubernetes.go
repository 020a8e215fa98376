package config

import (
	"fmt"
	"net/netip"
	"strings"
)

// Kubernetes is [profile.NAME.kubernetes]. The API server checks the names in it.
type Kubernetes struct {
	Context      string            `toml:"context"`
	Namespace    string            `toml:"namespace"`
	Image        Image             `toml:"image"`
	RuntimeClass string            `toml:"runtime_class"`
	NodeSelector map[string]string `toml:"node_selector"`
	Unreachable  List[Address]     `toml:"unreachable"`
	Deadline     Duration          `toml:"deadline"`
	Heartbeat    Duration          `toml:"heartbeat_timeout"`
}

// Address is an IP address and a port.
type Address string

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(text []byte) error {
	address, err := netip.ParseAddrPort(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf(`%q is not an address and a port: write it like "10.0.0.5:5432", because a pod cannot look a name up`, text)
	}
	*a = Address(address.String())
	return nil
}
