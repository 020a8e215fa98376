package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Qube is what policy can know about a qube.
type Qube struct {
	Type           string   `json:"type"`
	Tags           []string `json:"tags"`
	UUID           string   `json:"uuid"`
	PowerState     string   `json:"power_state"`
	DefaultDispVM  string   `json:"default_dispvm"`
	DispVMTemplate bool     `json:"template_for_dispvms"`
	Internal       Feature  `json:"internal"` // an ask never offers such a qube
}

// Has reports whether the qube has the tag.
func (q Qube) Has(tag string) bool { return slices.Contains(q.Tags, tag) }

// Feature is a qube's feature read as a switch: any text but the empty one is on.
type Feature bool

// UnmarshalJSON implements [json.Unmarshaler].
func (f *Feature) UnmarshalJSON(data []byte) error {
	*f = Feature(!slices.Contains([]string{`null`, `""`, `false`, `0`}, string(data)))
	return nil
}

// System is every qube, by name.
type System map[string]Qube

// ParseSystem reads qubesd's answer to internal.GetSystemInfo.
func ParseSystem(data []byte) (System, error) {
	var info struct{ Domains System }
	if err := json.Unmarshal(data, &info); err != nil {
		return nil, fmt.Errorf("invalid system information: %w", err)
	}
	if len(info.Domains) == 0 {
		return nil, errors.New(`the system information lists no qube under "domains"`)
	}
	return info.Domains, nil
}

// Names returns the qubes' names in order.
func (s System) Names() []string { return slices.Sorted(maps.Keys(s)) }

// byName rewrites uuid:U and @dispvm:uuid:U with the qube's name, if there is one.
func (s System) byName(t Token) Token {
	prefix, uuid, found := strings.Cut(string(t), "uuid:")
	if !found || uuid == "" || prefix != "" && prefix != DispVMOf {
		return t
	}
	for name, qube := range s {
		if qube.UUID == uuid {
			return Token(prefix + name)
		}
	}
	return t
}

func (s System) has(t Token) bool {
	_, found := s[string(t)]
	return found
}

// defaultDispVM returns what @dispvm means for source, which may be nothing.
func (s System) defaultDispVM(source string) Token {
	if template := s[source].DefaultDispVM; template != "" {
		return Token(DispVMOf + template)
	}
	return ""
}

// destinations returns every qube, and every way to ask for a new one.
func (s System) destinations() []Token {
	all := []Token{dispVM}
	for _, name := range s.Names() {
		all = append(all, Token(name))
		if s[name].DispVMTemplate {
			all = append(all, Token(DispVMOf+name))
		}
	}
	return all
}
