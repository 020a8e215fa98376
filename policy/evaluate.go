package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Call is a request to qrexec.
type Call struct {
	Source  string // a qube's name, or uuid:U
	Target  string // as the caller wrote it; empty means @default
	Service string // SERVICE or SERVICE+ARGUMENT
}

// Verdict is what qrexec does with a call.
type Verdict struct {
	Action Action
	Rule   *Rule  // the first that matched, if any did
	Reason string // for a denial, unless it comes from a deny rule

	Target        string   // for Allow: a qube, or @dispvm:TEMPLATE
	Targets       []string // for Ask: the user's choices, in order
	DefaultTarget string   // for Ask: the one that is selected, if any
}

func refuse(rule *Rule, format string, args ...any) Verdict {
	return Verdict{Action: Deny, Rule: rule, Reason: fmt.Sprintf(format, args...)}
}

// Evaluate decides a call. Policy may allow a qube to call itself, though such a
// call then fails.
func (p *Policy) Evaluate(s System, call Call) Verdict {
	source := s.byName(Token(call.Source))
	if !s.has(source) {
		return refuse(nil, "there is no qube %q", source)
	}
	service, argument, _ := strings.Cut(call.Service, "+")
	return p.narrow(s, string(source), service, "+"+argument).decide(Token(call.Target))
}

// caller is a source with the rules that apply to it for one service and argument.
type caller struct {
	system  System
	source  string
	rules   []*Rule
	choices func() ([]Token, error) // findChoices, done once
}

func (p *Policy) narrow(s System, source, service, argument string) caller {
	c := caller{system: s, source: source}
	for _, r := range p.Rules {
		if covers(r.Service, service) && covers(r.Argument, argument) && r.Source.matches(s, Token(source)) {
			c.rules = append(c.rules, r)
		}
	}
	c.choices = sync.OnceValues(c.findChoices)
	return c
}

func covers(pattern, s string) bool { return pattern == Any || pattern == s }

// verify returns a target as qrexec interprets it: a qube that does not exist becomes @default.
func (s System) verify(target Token) (Token, error) {
	target = s.byName(cmp.Or(target, defaultVM))
	switch kind, value := target.split(); {
	case !target.is(requestKinds...):
		return "", fmt.Errorf("%q cannot be called", target)
	case kind == DispVMOf && !s[value].DispVMTemplate:
		return "", fmt.Errorf("%q is not a template for disposables", value)
	case kind == plain && !s.has(target):
		return defaultVM, nil
	}
	return target, nil
}

func (c caller) decide(requested Token) Verdict {
	target, err := c.system.verify(requested)
	if err != nil {
		return refuse(nil, "%v", err)
	}
	for _, r := range c.rules {
		switch {
		case target == dispVM && r.Target.is(DispVMOf) && c.system.defaultDispVM(c.source) == "":
			// Qubes' engine fails at this rule, which refuses the call.
			return refuse(r, "%s has no default disposable", c.source)
		case !r.Target.matchesTarget(c.system, c.source, target):
		case r.Action == Allow:
			return c.allow(r, target)
		case r.Action == Ask:
			return c.ask(r)
		default:
			return Verdict{Action: Deny, Rule: r}
		}
	}
	return refuse(nil, "no rule matches")
}

// resolve returns the canonical form of a destination: a name or @dispvm:TEMPLATE. It is empty for
// @dispvm if the source has no default disposable.
func (c caller) resolve(t Token) Token {
	switch {
	case t.isDom0():
		return dom0
	case t == dispVM:
		return c.system.defaultDispVM(c.source)
	}
	return c.system.byName(t)
}

func (c caller) needsStart(t Token) bool {
	return !t.isDom0() && c.system[string(c.system.byName(t))].PowerState != "Running"
}

func (c caller) allow(r *Rule, requested Token) Verdict {
	target, err := c.system.verify(cmp.Or(r.Redirect, requested))
	target = c.resolve(target)
	switch {
	case err != nil:
		return refuse(r, "%v", err)
	case target == defaultVM && r.Redirect != "":
		return refuse(r, "there is no qube %q", r.Redirect)
	case target == defaultVM:
		return refuse(r, "neither the call nor the rule names a qube that exists")
	case target == "":
		return refuse(r, "%s has no default disposable", c.source)
	case !r.Autostart && c.needsStart(target):
		return refuse(r, "%s is not running, and the rule has autostart=no", target)
	}
	return Verdict{Action: Allow, Rule: r, Target: string(target)}
}

func (c caller) ask(r *Rule) Verdict {
	choices := []Token{r.Redirect}
	if r.Redirect.isDom0() {
		choices[0] = dom0
	} else if r.Redirect == "" {
		var err error
		choices, err = c.choices()
		if err != nil {
			return refuse(r, "%v", err)
		}
	}
	v := Verdict{Action: Ask, Rule: r}
	for _, choice := range choices {
		if r.Autostart || !c.needsStart(choice) {
			v.Targets = append(v.Targets, string(choice))
		}
	}
	if len(v.Targets) == 0 {
		return refuse(r, "there is no target to offer")
	}
	if preset := string(c.resolve(r.DefaultTarget)); slices.Contains(v.Targets, preset) {
		v.DefaultTarget = preset
	}
	return v
}

// findChoices returns where the rules let this call go, whatever target it named.
func (c caller) findChoices() ([]Token, error) {
	open := map[Token]bool{}
	destinations := c.system.destinations()
	for _, r := range slices.Backward(c.rules) {
		t := c.system.byName(cmp.Or(r.Redirect, r.Target))
		if kind, template := t.split(); kind == DispVMOf && !c.system.has(Token(template)) {
			// Here too Qubes' engine fails.
			return nil, fmt.Errorf("%s names %s, which does not exist", r.Position, t)
		}
		if t == adminVM {
			// Qubes treats the two forms as different until the end, so denying one leaves the other.
			open[t] = r.Action != Deny
			continue
		}
		for _, destination := range destinations {
			if t.matches(c.system, destination) {
				open[destination] = r.Action != Deny
			}
		}
	}
	offered := map[Token]bool{}
	for t, isOpen := range open {
		t = c.resolve(t)
		if isOpen && t != "" && string(t) != c.source && !bool(c.system[strings.TrimPrefix(string(t), DispVMOf)].Internal) {
			offered[t] = true
		}
	}
	return slices.Sorted(maps.Keys(offered)), nil
}
