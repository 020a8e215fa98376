package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Warning describes a rule that loads, but probably does not do what its author intended.
type Warning struct {
	Position
	Message string `json:"message"`
}

func (w Warning) String() string { return fmt.Sprintf("%s: warning: %s", w.Position, w.Message) }

var qubeTypes = []string{"AdminVM", "AppVM", "DispVM", "RemoteVM", "StandaloneVM", "TemplateVM"}

// Lint finds rules that are shadowed or never match. With a system that is not
// nil, it also finds names of qubes that do not exist.
func (p *Policy) Lint(s System) []Warning {
	var warnings []Warning
	seen := map[Warning]bool{} // a file may be included many times
	for i, r := range p.Rules {
		message := r.flaw(s)
		if j := slices.IndexFunc(p.Rules[:i], r.shadowedBy); message == "" && j >= 0 {
			message = fmt.Sprintf("never decides a call: %s comes first (%s)", p.Rules[j].Position, p.Rules[j].Text)
		}
		// A rule without a line is implied by !compat-4.0, and nobody can edit it.
		if w := (Warning{r.Position, message}); message != "" && r.Line != 0 && !seen[w] {
			seen[w] = true
			warnings = append(warnings, w)
		}
	}
	return warnings
}

func (r *Rule) flaw(s System) string {
	if r.Source.is(DispVMOf, dispVMTag) {
		return fmt.Sprintf("never matches: %s is no source; tag the template, and use @tag:TAG for its disposables", r.Source)
	}
	for _, t := range []Token{r.Source, r.Target, r.Redirect, r.DefaultTarget} {
		switch kind, value := s.byName(t).split(); {
		case kind == ofType && !slices.Contains(qubeTypes, value):
			return fmt.Sprintf("never matches: the types are %s", strings.Join(qubeTypes, ", "))
		case kind == plain && strings.HasPrefix(value, "$"):
			return fmt.Sprintf("%s is read as a qube's name: keywords begin with @", t)
		case s == nil:
		case (kind == plain || kind == DispVMOf) && !s.has(Token(value)):
			return fmt.Sprintf("there is no qube %q", value)
		case kind == DispVMOf && !s[value].DispVMTemplate:
			return fmt.Sprintf("%q is not a template for disposables", value)
		}
	}
	return ""
}

func (r *Rule) shadowedBy(earlier *Rule) bool {
	// Even a rule that decides nothing adds its target= to the choices of an ask.
	if earlier.Action == Ask && earlier.Redirect == "" && r.Redirect != "" {
		return false
	}
	return covers(earlier.Service, r.Service) && covers(earlier.Argument, r.Argument) &&
		earlier.Source.includes(r.Source) && earlier.Target.includes(r.Target)
}

// includes reports whether t matches everything that other matches, whichever qubes exist. It
// assumes that no tag is meant to select dom0.
func (t Token) includes(other Token) bool {
	if t == anyVM {
		return other != Any && other != ofType+"AdminVM" && !other.isDom0()
	}
	return t == Any || t == other || t.isDom0() && other.isDom0()
}
