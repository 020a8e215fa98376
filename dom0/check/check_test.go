package check

import (
	"testing"

	"qubicle/policy"
)

func TestIntendedRoutes(t *testing.T) {
	c := checker{origin: map[string]string{"disp2": "dvm"}, system: policy.System{
		"dvm":     {Tags: []string{policy.TagAgent, policy.TagAgentOf + "p"}},
		"disp1":   {Tags: []string{policy.TagAgent, policy.TagAgentOf + "p"}},
		"disp2":   {Tags: []string{policy.TagSignerOf + "p"}}, // an agent because of its template
		"work":    {Tags: []string{policy.TagClientOf + "p", policy.TagSignerOf + "p"}},
		"gateway": {Tags: []string{policy.TagGateway}},
		"vault":   {Tags: []string{policy.TagVault}},
	}}
	for _, r := range []struct {
		source, service, argument, destination string
		want                                   bool
	}{
		{"work", run, "+p", "@dispvm:dvm", true},
		{"work", run, "+other", "@dispvm:dvm", false},
		{"disp1", run, "+p", "@dispvm:dvm", false},
		{"disp1", gateway, "+p", "gateway", true},
		{"disp1", gateway, "+other", "gateway", false},
		{"disp1", sign, "+p", "vault", true},
		{"disp1", sign, "+p", "work", false},
		{"work", sshAgent, "+p", "vault", true},
		{"disp2", sshAgent, "+p", "vault", false},
		{"vault", approve, "+sign", "dom0", true},
		{"gateway", approve, "+sign", "dom0", false},
		{"disp1", "qubes.Filecopy", "+", "work", false},
	} {
		if got := c.intended(r.source, policy.Route{Service: r.service, Argument: r.argument, Destination: r.destination}); got != r.want {
			t.Errorf("%+v: got %t", r, got)
		}
	}
}

func TestDisposableNames(t *testing.T) {
	for name, want := range map[string]bool{"disp0": true, "disp9999": true, "disp10000": false, "disp": false, "disp1a": false, "12": false} {
		if got := isDisposableName(name); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
