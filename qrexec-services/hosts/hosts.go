// Package hosts reads destinations, the rules that allow them, and the addresses of upstreams.
package hosts

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
)

// Destination is a host and port in canonical form.
type Destination struct {
	// Host is an address, or a name in lower-case ASCII with no trailing dot.
	Host string
	Port uint16
}

func (d Destination) String() string { return net.JoinHostPort(d.Host, strconv.Itoa(int(d.Port))) }

// Rule returns the entry of allow that names d.
func (d Destination) Rule() string {
	if slices.Contains(webPorts, d.Port) && !d.IsAddress() {
		return d.Host
	}
	return d.String()
}

// IsAddress reports whether the host is an address and no name.
func (d Destination) IsAddress() bool {
	_, err := netip.ParseAddr(d.Host)
	return err == nil
}

// IsLoopback reports whether d is on the machine that connects to it.
func (d Destination) IsLoopback() bool {
	address, _ := netip.ParseAddr(d.Host)
	return address.IsLoopback() || address.IsUnspecified() || d.Host == "localhost" || strings.HasSuffix(d.Host, ".localhost")
}

// webPorts are the ports that a rule allows if it names none.
var webPorts = []uint16{443, 80}

// Parse checks and normalises "host:port".
func Parse(untrustedText string) (Destination, error) {
	untrustedHost, untrustedPort, err := net.SplitHostPort(untrustedText)
	if err != nil {
		return Destination{}, errors.New("it is not a host and port")
	}
	port, err := strconv.ParseUint(untrustedPort, 10, 16)
	if err != nil || port == 0 {
		return Destination{}, errors.New("its port is not a number from 1 to 65535")
	}
	host, err := Normalize(untrustedHost)
	return Destination{host, uint16(port)}, err
}

// Normalize returns a name or an address in the form of Destination.Host.
func Normalize(untrustedHost string) (string, error) {
	if address, err := netip.ParseAddr(strings.TrimSuffix(untrustedHost, ".")); err == nil && address.Zone() == "" {
		return address.Unmap().String(), nil
	}
	errName := errors.New("it is not a host name")
	if len(untrustedHost) > 1024 {
		return "", errName
	}
	host := strings.ToLower(untrustedHost)
	if strings.ContainsFunc(untrustedHost, func(r rune) bool { return r > 0x7f }) {
		var err error
		host, err = idna.Lookup.ToASCII(untrustedHost)
		if err != nil {
			return "", errName
		}
	}
	host = strings.TrimSuffix(host, ".")
	labels := strings.Split(host, ".")
	for _, label := range labels {
		if len(label) > 63 || !(syntax.Lower + syntax.Digits + "-_").Matches(label) {
			return "", errName
		}
	}
	// Some resolvers take 2130706433 and 0x7f.1 for addresses.
	if last := labels[len(labels)-1]; len(host) > 253 || syntax.Digits.Matches(last) || strings.HasPrefix(last, "0x") {
		return "", errName
	}
	return host, nil
}

// Rule is one entry of allow.
type Rule struct {
	Host string
	// below makes it match the names under Host, and not Host itself.
	below bool
	// Ports is nil if any port matches.
	Ports []uint16
}

// ParseRule reads one entry of allow.
func ParseRule(entry string) (Rule, error) {
	text, below := strings.CutPrefix(strings.TrimSpace(entry), "*.")
	r := Rule{below: below, Ports: webPorts}
	var err error
	switch _, _, noPort := net.SplitHostPort(text); {
	case strings.Contains(text, "/"):
		err = errors.New("the gateway sees hosts and ports, not schemes, paths or networks")
	case strings.Contains(text, "*"):
		err = errors.New(`a * can only stand first, as in "*.example.com"`)
	case noPort != nil:
		r.Host, err = Normalize(strings.Trim(text, "[]"))
	default:
		var d Destination
		d, err = Parse(text)
		r.Host, r.Ports = d.Host, []uint16{d.Port}
	}
	switch {
	case err != nil:
	case below && (Destination{Host: r.Host}).IsAddress():
		err = errors.New("an address has no names below it")
	case r.Host == "localhost" || strings.HasSuffix(r.Host, ".localhost"):
		err = errors.New(`loopback must be named by its address, as in "127.0.0.1:8080"`)
	}
	if err != nil {
		return r, fmt.Errorf("%q in allow could never match: %w", entry, err)
	}
	return r, nil
}

// Rules is a list of them.
type Rules []Rule

// Allow reports whether any rule matches d.
func (rs Rules) Allow(d Destination) bool {
	return slices.ContainsFunc(rs, func(r Rule) bool {
		hasPort := r.Ports == nil || slices.Contains(r.Ports, d.Port)
		if r.below {
			return hasPort && strings.HasSuffix(d.Host, "."+r.Host)
		}
		return hasPort && d.Host == r.Host
	})
}

// IsPublic reports whether an address is on the public internet, and so cannot lead into this
// machine or its local network.
func IsPublic(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	within := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return netip.MustParsePrefix(p).Contains(address) })
	}
	if bytes := address.As16(); within("64:ff9b::/96") { // NAT64
		return IsPublic(netip.AddrFrom4([4]byte(bytes[12:])))
	}
	if address.Is6() {
		return within("2000::/3") && !within("2001::/32", "2002::/16") // those two wrap IPv4 addresses
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() && !within("0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4")
}

// ParseUpstream reads an address to which a key may be sent.
func ParseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New(`upstream is not a URL like "https://api.example.com"`)
	}
	if _, err := Parse(OfURL(u)); err != nil {
		return nil, fmt.Errorf("upstream: %w", err)
	}
	address, notAddress := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && u.Hostname() != "localhost" && (notAddress != nil || IsPublic(address)) {
		return nil, failure.Hint(errors.New("upstream would send the key unencrypted"), "use https, or a local address")
	}
	return u, nil
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// OfURL returns "host:port" for an HTTP or HTTPS address.
func OfURL(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}
