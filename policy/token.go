package policy

import (
	"slices"
	"strings"
)

// Token names qubes in a rule or a call: a name, uuid:U, * or an @keyword.
type Token string

// Any is the wildcard for a service, an argument or a qube.
const Any = "*"

// DispVMOf and a template's name together mean a new disposable of it.
const DispVMOf = "@dispvm:"

const (
	adminVM   = "@adminvm"
	anyVM     = "@anyvm"
	defaultVM = "@default"
	dispVM    = "@dispvm"
	tagged    = "@tag:"
	ofType    = "@type:"
	dispVMTag = "@dispvm:@tag:"

	plain     = "name" // the kind of a name, and of uuid:U
	malformed = "malformed"

	dom0     = "dom0"
	dom0UUID = "uuid:00000000-0000-0000-0000-000000000000"
)

// These are the kinds of token that each field accepts.
var (
	sourceKinds   = []string{plain, Any, adminVM, anyVM, tagged, ofType, DispVMOf, dispVMTag}
	targetKinds   = append([]string{defaultVM, dispVM}, sourceKinds...)
	redirectKinds = []string{plain, adminVM, dispVM, DispVMOf}
	requestKinds  = append([]string{defaultVM}, redirectKinds...)
)

// split returns the token's kind, which is its keyword, and what follows that.
func (t Token) split() (kind, value string) {
	switch text := string(t); {
	case t == Any, t == adminVM, t == anyVM, t == defaultVM, t == dispVM:
		return text, ""
	case t != "" && t[0] != '@':
		return plain, text
	}
	for _, prefix := range []string{tagged, ofType, DispVMOf, dispVMTag} {
		if value, found := strings.CutPrefix(string(t), prefix); found && value != "" && value[0] != '@' {
			return prefix, value
		}
	}
	return malformed, ""
}

func (t Token) is(kinds ...string) bool {
	kind, _ := t.split()
	return slices.Contains(kinds, kind)
}

func (t Token) isDom0() bool { return t == dom0 || t == adminVM || t == dom0UUID }

// matches reports whether a rule's token matches other, which must not contain a UUID.
func (t Token) matches(s System, other Token) bool {
	kind, value := t.split()
	switch {
	case t.isDom0():
		return other.isDom0()
	case kind == Any:
		return true
	case kind == anyVM:
		return !other.isDom0()
	case kind == tagged:
		return s[string(other)].Has(value)
	case kind == ofType:
		return s[string(other)].Type == value
	case kind == dispVMTag:
		template, found := strings.CutPrefix(string(other), DispVMOf)
		return found && s[template].DispVMTemplate && s[template].Has(value)
	}
	return s.byName(t) == other
}

// matchesTarget is matches for the target of a call, where a bare @dispvm also
// stands for the source's default disposable: by name or tag, but not by UUID.
func (t Token) matchesTarget(s System, source string, target Token) bool {
	switch {
	case target == dispVM && t.is(DispVMOf):
		return t == s.defaultDispVM(source)
	case target == dispVM && t.is(dispVMTag):
		return t.matches(s, s.defaultDispVM(source))
	}
	return t.matches(s, target)
}
