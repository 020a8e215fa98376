package check

import (
	"fmt"
	"slices"
	"strings"

	"qubicle/policy"
)

const (
	run      = "qubicle.Run"
	gateway  = "qubicle.Gateway"
	sign     = "qubicle.Sign"
	sshAgent = "qubicle.SshAgent"
	approve  = "qubicle.Approve"
	getDate  = "qubes.GetDate"
	updates  = "qubes.NotifyUpdates"
	vmShell  = "qubes.VMShell"
	vmExec   = "qubes.VMExec"

	createDisposable = "admin.vm.CreateDisposable"
)

// intended reports whether a route is part of Qubicle's design. It looks only at tags, so no
// policy rule can make a route acceptable.
func (c *checker) intended(source string, r policy.Route) bool {
	from, to, profile := c.system[source], c.system[r.Destination], strings.TrimPrefix(r.Argument, "+")
	agent := c.isAgent(source)
	if template, isNew := strings.CutPrefix(r.Destination, policy.DispVMOf); isNew {
		return !agent && !from.Has(policy.TagGateway) && slices.ContainsFunc(c.profiles(source, policy.TagClientOf), func(p string) bool {
			return (c.system[template].Has(policy.TagAgentOf+p) || c.system[template].Has(policy.TagChecks)) && (r.Service != run || p == profile)
		})
	}
	signer := !agent && !from.Has(policy.TagGateway) && from.Has(policy.TagSignerOf+profile)
	switch r.Service {
	case gateway:
		return to.Has(policy.TagGateway) && from.Has(policy.TagAgentOf+profile)
	case sign:
		return to.Has(policy.TagVault) && (signer || from.Has(policy.TagAgentOf+profile))
	case sshAgent:
		return to.Has(policy.TagVault) && signer
	case approve:
		return r.Destination == "dom0" && !agent &&
			(r.Argument == "+sign" && from.Has(policy.TagVault) || r.Argument == "+connect" && from.Has(policy.TagGateway))
	case getDate:
		return r.Destination == "dom0"
	case updates:
		return r.Destination == "dom0" && !agent
	}
	return false
}

// restricted reports whether a route leads to a Qubicle service or disposable that only certain
// qubes may use.
func (c *checker) restricted(r policy.Route) bool {
	if template, isNew := strings.CutPrefix(r.Destination, policy.DispVMOf); isNew {
		return c.isAgent(template)
	}
	switch to := c.system[r.Destination]; r.Service {
	case gateway:
		return to.Has(policy.TagGateway)
	case sign, sshAgent:
		return to.Has(policy.TagVault)
	}
	return r.Service == approve && r.Destination == "dom0"
}

// asStart turns a call to the Admin API that makes an agent's disposable into a
// route to that disposable. The API acts on the requested target, from dom0.
func (c *checker) asStart(source string, r policy.Route) policy.Route {
	template := r.Requested
	if template == "dom0" || template == "@adminvm" {
		template = c.system[source].DefaultDispVM
	}
	if r.Service == createDisposable && r.Destination == "dom0" && c.isAgent(template) && c.system[template].DispVMTemplate {
		r.Destination = policy.DispVMOf + template
	}
	return r
}

// leak groups the unintended routes that one rule gives one source for one service.
type leak struct {
	promise *Promise
	rule    *policy.Rule
	service string
}

func (c *checker) checkRoutes() {
	for _, source := range c.system.Names() {
		if source == "dom0" { // whose calls never pass through policy
			continue
		}
		confined := c.isAgent(source) || c.system[source].Has(policy.TagGateway)
		var leaks []leak
		destinations := map[leak][]string{}
		for r := range c.policy.Routes(c.system, source, gateway, sign, sshAgent, approve, createDisposable) {
			r = c.asStart(source, r)
			if !confined && !c.restricted(r) {
				continue
			}
			if c.intended(source, r) {
				if route := (Route{source, describe(r), r.Destination, r.Rule.Position}); !slices.Contains(c.report.Routes, route) {
					c.report.Routes = append(c.report.Routes, route)
				}
				continue
			}
			l := leak{c.entries, r.Rule, describe(r)}
			if confined {
				l.promise = c.exits
			}
			if destinations[l] == nil {
				leaks = append(leaks, l)
			}
			if !slices.Contains(destinations[l], r.Destination) {
				destinations[l] = append(destinations[l], r.Destination)
			}
		}
		for _, l := range leaks {
			c.reportLeak(source, l, destinations[l])
		}
	}
}

func describe(r policy.Route) string {
	switch {
	case r.Service == policy.Any:
		return "any service that no rule names"
	case r.Argument == policy.Any:
		return r.Service
	}
	return r.Service + r.Argument
}

func (c *checker) reportLeak(source string, l leak, destinations []string) {
	how := "can call"
	if l.rule.Action == policy.Ask {
		how = "can ask to call"
	}
	fix := fmt.Sprintf("remove or narrow %q, or deny this in an earlier rule", l.rule.Text)
	switch template := c.system[source].DefaultDispVM; {
	case l.promise == c.exits:
		fix = fmt.Sprintf("put %q after 32-qubicle.policy, which must be installed, or remove it", l.rule.Text)
	case c.isAgent(template) && slices.Contains(destinations, policy.DispVMOf+template):
		fix = fmt.Sprintf("give %s another default_dispvm, or %s", source, fix)
	}
	l.promise.breach(l.rule, fmt.Sprintf("%s %s %s in %s", source, how, l.service, strings.Join(destinations, ", ")), fix)
}
