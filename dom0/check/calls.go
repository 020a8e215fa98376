package check

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/policy"
)

// checkCalls tries the calls that Qubicle's own programs make.
func (c *checker) checkCalls() {
	for _, source := range c.system.Names() {
		if c.isAgent(source) {
			for _, profile := range c.profiles(source, policy.TagAgentOf) {
				for _, service := range []string{gateway, sign} {
					if source == newDisposable(c.origin[source]) && c.granted(service, policy.TagAgentOf+profile) {
						c.requireCall(source, service, profile, "@default")
					}
				}
			}
			continue
		}
		for _, profile := range c.profiles(source, policy.TagClientOf) {
			var targets []string
			for _, template := range c.templates() {
				if c.system[template].Has(policy.TagAgentOf + profile) {
					targets = append(targets, policy.DispVMOf+template)
				}
			}
			if targets == nil {
				c.calls.breach(nil, fmt.Sprintf("%s is a client of the profile %s, which has no template", source, profile),
					fmt.Sprintf("create the profile, or qvm-tags %s del %s%s", source, policy.TagClientOf, profile))
				continue
			}
			c.requireCall(source, run, profile, targets...)
			for _, service := range []string{vmShell, vmExec} {
				if c.granted(service, policy.TagClientOf+profile) {
					c.requireCall(source, service, "", targets...)
				}
			}
		}
		for _, profile := range c.profiles(source, policy.TagSignerOf) {
			if vault := c.requireCall(source, sign, profile, "@default"); vault != "" && c.granted(sshAgent, policy.TagSignerOf+profile) {
				c.requireCall(source, sshAgent, profile, vault)
			}
		}
		if c.system[source].Has(policy.TagVault) {
			c.requireCall(source, approve, "sign", "@adminvm")
		}
		if c.system[source].Has(policy.TagGateway) {
			c.requireCall(source, approve, "connect", "@adminvm")
		}
	}
}

// granted reports whether any rule allows the service for the tag, or asks. A profile does not
// have to have a gateway, a vault or a shell.
func (c *checker) granted(service, tag string) bool {
	return slices.ContainsFunc(c.policy.Rules, func(r *policy.Rule) bool {
		return r.Service == service && string(r.Source) == "@tag:"+tag && r.Action != policy.Deny
	})
}

// requireCall returns the destination of a call. It records a breach unless one of targets leads
// to an intended qube. A rule that asks the user counts as allowing the call.
func (c *checker) requireCall(source, service, argument string, targets ...string) string {
	var v policy.Verdict
	call := strings.TrimSuffix(service+"+"+argument, "+")
	for _, target := range targets {
		v = c.policy.Evaluate(c.system, policy.Call{Source: source, Target: target, Service: call})
		for _, destination := range slices.Concat(v.Targets, []string{v.Target}) {
			if c.intended(source, policy.Route{Service: service, Argument: "+" + argument, Destination: destination}) {
				return destination
			}
		}
	}
	why := cmp.Or(v.Reason, "a rule denies it")
	fix := "sudo qubesctl state.sls qubicle, which writes the rule and makes and tags the qubes"
	if v.Action != policy.Deny {
		why = "it goes to " + cmp.Or(v.Target, strings.Join(v.Targets, ", ")) + ", which is not tagged for it"
	}
	if v.Rule != nil && !strings.Contains(filepath.Base(v.Rule.File), "-qubicle") {
		fix = fmt.Sprintf("put %q after Qubicle's policy files, which must be installed, or narrow it", v.Rule.Text)
	}
	c.calls.breach(v.Rule, fmt.Sprintf("%s cannot call %s: %s", source, call, why), fix)
	return ""
}
