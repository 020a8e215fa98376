package policy

import (
	"iter"
	"maps"
	"slices"
)

// Route is a way from one qube to another.
type Route struct {
	Service     string // Any stands for every service that no rule names
	Argument    string // with its +; Any stands for every one that no rule of Service names
	Requested   string // the target to write in the call
	Destination string // where it then goes: a qube, or @dispvm:TEMPLATE
	Rule        *Rule  // which allows it, or asks
}

// Routes returns every call that source can make, with or without a prompt.
// It lists each of services by name, even if no rule does.
//
// The list is complete because rules compare services and arguments only for
// equality, so that one unnamed value stands for all, and because any target
// that is not tried here is refused, or is another name for one that is.
func (p *Policy) Routes(s System, source string, services ...string) iter.Seq[Route] {
	arguments := map[string][]string{Any: {Any}}
	for _, service := range services {
		arguments[service] = []string{Any}
	}
	for _, r := range p.Rules {
		arguments[r.Service] = append(arguments[r.Service], Any, r.Argument)
	}
	targets := append([]Token{defaultVM, adminVM}, s.destinations()...)
	return func(yield func(Route) bool) {
		for _, service := range slices.Sorted(maps.Keys(arguments)) {
			for _, argument := range slices.Compact(slices.Sorted(slices.Values(arguments[service]))) {
				c := p.narrow(s, source, service, argument)
				for _, target := range targets {
					v := c.decide(target)
					for _, choice := range slices.Concat(v.Targets, []string{v.Target}) {
						to := string(c.resolve(Token(choice)))
						if to != "" && to != source && !yield(Route{service, argument, string(target), to, v.Rule}) {
							return
						}
					}
				}
			}
		}
	}
}
