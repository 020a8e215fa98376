package broker

import (
	"fmt"

	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/runproto"
)

// CheckDenied returns the well-formed destinations among the first runproto.MaxDenied that
// a guest reported.
func CheckDenied(untrustedDestinations []string) []string {
	var denied []string
	for _, untrustedDestination := range untrustedDestinations[:min(len(untrustedDestinations), runproto.MaxDenied)] {
		if d, err := hosts.Parse(untrustedDestination); err == nil {
			denied = append(denied, d.String())
		}
	}
	return denied
}

// DescribeDenied returns a destination together with the configuration line that would
// allow it, or with what to do instead.
func DescribeDenied(destination, profile string) string {
	d, _ := hosts.Parse(destination)
	if api := provider.At(d, nil); api != "" {
		return fmt.Sprintf("%s: %s", d, provider.Advice(api))
	}
	return fmt.Sprintf("%s: under [profile.%s.gateway], allow = [%q]", d, profile, d.Rule())
}

// SayDenied reports which destinations were refused, and how to allow them.
func SayDenied(say func(format string, args ...any), destinations []string, profile string) {
	for _, destination := range destinations {
		say("denied %s", DescribeDenied(destination, profile))
	}
}
