// Package check proves Qubicle's promises for the qubes and the policy of a live
// system, or names what breaks them.
package check

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qubicle/dom0/qubesd"
	"qubicle/internal/syntax"
	"qubicle/policy"
)

// Breach is one thing that breaks a promise.
type Breach struct {
	Problem string           `json:"problem"`
	Rule    *policy.Position `json:"rule,omitempty"`
	Fix     string           `json:"fix"`
}

// Promise holds if it has no breach.
type Promise struct {
	Name     string   `json:"name"`
	Text     string   `json:"text"`
	Breaches []Breach `json:"breaches"`
}

func (p *Promise) breach(rule *policy.Rule, problem, fix string) {
	if slices.ContainsFunc(p.Breaches, func(b Breach) bool { return b.Problem == problem }) {
		return
	}
	b := Breach{Problem: problem, Fix: fix}
	if rule != nil {
		b.Rule = &rule.Position
	}
	p.Breaches = append(p.Breaches, b)
}

// Route is a call that Qubicle is intended to make, and that policy allows.
type Route struct {
	Source      string          `json:"source"`
	Service     string          `json:"service"`
	Destination string          `json:"destination"`
	Rule        policy.Position `json:"rule"`
}

// Report is the result of a check.
type Report struct {
	OK       bool       `json:"ok"`
	Promises []*Promise `json:"promises"`
	Routes   []Route    `json:"routes"`
}

type checker struct {
	policy *policy.Policy
	live   policy.System
	system policy.System     // live, and the disposables that may yet start
	origin map[string]string // the template of each disposable in system
	report Report

	tags, isolation, exits, entries, calls, storage, prompts *Promise
}

// Run checks the live qubes against p. An error means that nothing is proven.
func Run(p *policy.Policy) (*Report, error) {
	live, err := qubesd.System()
	if err != nil {
		return nil, err
	}
	c := checker{policy: p, live: live, system: maps.Clone(live), origin: map[string]string{}}
	c.report.Routes = []Route{}
	promise := func(name, text string) *Promise {
		p := &Promise{name, text, []Breach{}}
		c.report.Promises = append(c.report.Promises, p)
		return p
	}
	c.tags = promise("tags", "agents' qubes are tagged as such, and have no other role")
	c.isolation = promise("isolation", "agents have no network, display, sound, default disposable or device; vaults have no network")
	c.exits = promise("exits", "agents reach only their gateway, their vault and the clock; gateways only the prompt, the clock and the update notice")
	c.entries = promise("entries", "only a profile's own qubes start its disposables or use its gateway, vault and prompts")
	c.calls = promise("calls", "the calls that Qubicle needs are allowed")
	c.storage = promise("storage", "what agents write to their root volume is ephemeral")
	c.prompts = promise("prompts", "the desktop is in dom0, where the prompts appear")

	if err := c.findDisposables(); err != nil {
		return nil, err
	}
	c.checkTags()
	if err := errors.Join(c.checkIsolation(), c.checkDesktop()); err != nil {
		return nil, err
	}
	c.checkRoutes()
	c.checkCalls()
	c.report.OK = !slices.ContainsFunc(c.report.Promises, func(p *Promise) bool { return len(p.Breaches) > 0 })
	return &c.report, nil
}

// isDisposableName reports whether Qubes could give name to an unnamed disposable.
func isDisposableName(name string) bool {
	number, ok := strings.CutPrefix(name, "disp")
	return ok && len(number) <= 4 && syntax.Digits.Matches(number)
}

// findDisposables records the template of each disposable, and adds the disposables that an
// agent's template may start later: one with a name that no rule can contain, and one for each
// unused disposable name that a rule does contain.
func (c *checker) findDisposables() error {
	for _, name := range c.live.Names() {
		if c.live[name].Type != "DispVM" {
			continue
		}
		template, err := qubesd.Get(name, "template")
		if err != nil && !qubesd.Gone(err) {
			return err
		}
		c.origin[name] = template.Value
	}
	for _, template := range c.templates() {
		next, err := qubesd.Get(template, "default_dispvm")
		if err != nil {
			return err
		}
		if next.Default { // which for a disposable is its own template
			next.Value = template
		}
		add := func(name string) {
			tags := slices.Concat(c.live[template].Tags, []string{"created-by-dom0", "disp-created-by-dom0"})
			c.system[name] = policy.Qube{Type: "DispVM", Tags: tags, PowerState: "Running", DefaultDispVM: next.Value}
			c.origin[name] = template
		}
		add(newDisposable(template))
		for _, rule := range c.policy.Rules {
			if _, taken := c.system[string(rule.Source)]; !taken && isDisposableName(string(rule.Source)) {
				add(string(rule.Source))
			}
		}
	}
	// A qube that is halted today may run tomorrow, so autostart=no closes no route.
	for name, q := range c.system {
		q.PowerState = "Running"
		c.system[name] = q
	}
	return nil
}

func newDisposable(template string) string { return "a new disposable of " + template }

// profiles returns what follows prefix in the qube's tags.
func (c *checker) profiles(name, prefix string) []string {
	var found []string
	for _, tag := range c.system[name].Tags {
		if profile, ok := strings.CutPrefix(tag, prefix); ok {
			found = append(found, profile)
		}
	}
	slices.Sort(found)
	return found
}

// isAgent also looks at profile tags and at the template, so that a qube which loses the agent tag
// is reported instead of skipped.
func (c *checker) isAgent(name string) bool {
	marked := func(name string) bool {
		return c.system[name].Has(policy.TagAgent) || len(c.profiles(name, policy.TagAgentOf)) > 0
	}
	return marked(name) || marked(c.origin[name])
}

func (c *checker) templates() []string {
	return slices.DeleteFunc(c.live.Names(), func(name string) bool { return !c.isAgent(name) || !c.live[name].DispVMTemplate })
}

// fix returns the command that repairs a qube. A disposable keeps the settings that its template
// had when it started, even while preloaded, so the fix is to kill it.
func (c *checker) fix(name, format string, args ...any) string {
	if template := c.origin[name]; template != "" {
		return fmt.Sprintf("qvm-kill %s, after you have fixed its template %s", name, template)
	}
	return fmt.Sprintf(format, args...)
}
