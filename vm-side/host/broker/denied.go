package broker

import (
	"fmt"

	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/terminal"
)

// CheckDenied returns the well-formed destinations among the first runproto.MaxDenied that
// a guest reported.
func CheckDenied(untrustedDestinations []string) []string {
	var denied []string
	for _, untrustedDestination := range untrustedDestinations[:min(len(untrustedDestinations), runproto.MaxDenied)] {
		if d, err := gateway.ParseDestination(untrustedDestination); err == nil {
			denied = append(denied, d.String())
		}
	}
	return denied
}

// DescribeDenied returns a destination together with the configuration line that would
// allow it, or with what to do instead.
func DescribeDenied(destination, profile string) string {
	d, _ := gateway.ParseDestination(destination)
	if api := gateway.ProviderAt(d, nil); api != "" {
		return fmt.Sprintf("%s: %s", d, gateway.ProviderAdvice(api))
	}
	return fmt.Sprintf("%s: under [profile.%s.gateway], allow = [%q]", d, profile, d.Rule())
}

// SayDenied prints which destinations were refused, and how to allow them.
func SayDenied(destinations []string, profile string) {
	for _, destination := range destinations {
		terminal.Say("denied %s", DescribeDenied(destination, profile))
	}
}
