// Package graphql checks that a request to GitHub's GraphQL API stays within one repository's pull
// requests. It reads only the plain part of the language that gh writes, so that a server cannot
// read anything else from the same text.
package graphql

import (
	"cmp"
	"fmt"
	"strings"

	"qubicle/internal/pattern"
	"qubicle/internal/syntax"
)

const maxDepth = 32

// selection is a field, or else a fragment that is spread or written in place.
type selection struct {
	field, spread string
	// arguments has strings, and variables as a variable. Any other value is nil.
	arguments map[string]any
	inner     []selection
}

type variable string

type document struct {
	kind      string
	operation []selection
	fragments map[string][]selection
}

// A string has no escape, and no quote follows it, so it cannot start a block string.
var tokenPattern = pattern.Lazy(`^[ \t\r\n,]*(?:(\.\.\.|[{}()\[\]:!=]|\$?[_A-Za-z][_A-Za-z0-9]*\b|-?[0-9]+\b|"[ !#-\[\]-~]*")|$)`)

type parser struct {
	rest, token string
	err         error
}

func (p *parser) fail() {
	p.err = cmp.Or(p.err, fmt.Errorf("the gateway does not read its GraphQL at %.40q", p.token+p.rest))
	p.token, p.rest = "", ""
}

// next returns the current token, and moves on.
func (p *parser) next() string {
	token, match := p.token, tokenPattern().FindStringSubmatch(p.rest)
	if match == nil || strings.HasSuffix(match[1], `"`) && strings.HasPrefix(p.rest[len(match[0]):], `"`) {
		p.fail()
		return ""
	}
	p.token, p.rest = match[1], p.rest[len(match[0]):]
	return token
}

func (p *parser) takes(token string) bool { return p.token == token && p.next() != "" }

func (p *parser) expect(token string) {
	if !p.takes(token) {
		p.fail()
	}
}

func (p *parser) name() string {
	if !(syntax.Alphanumeric + "_").MatchesFirst(p.token) || syntax.Digits.MatchesFirst(p.token) {
		p.fail()
	}
	return p.next()
}

// until calls each up to the token that ends a list.
func (p *parser) until(end string, depth int, each func()) {
	for p.err == nil && !p.takes(end) {
		if p.token == "" || depth > maxDepth {
			p.fail()
		}
		each()
	}
}

func parse(untrustedText string) (document, error) {
	p, d := &parser{rest: untrustedText}, document{fragments: map[string][]selection{}}
	for p.next(); p.token != ""; {
		switch {
		case p.takes("fragment"):
			name := p.name()
			if d.fragments[name] != nil {
				p.fail()
			}
			p.expect("on")
			p.name()
			d.fragments[name] = p.selections(0)
		case d.kind != "":
			p.fail()
		case p.token == "{":
			d.kind, d.operation = "query", p.selections(0)
		default:
			d.kind = p.name()
			if p.token != "(" && p.token != "{" {
				p.name()
			}
			if p.takes("(") { // a default is of no use, since only a variable that is given can pass a check
				p.until(")", 0, func() {
					if p.next() == "(" {
						p.fail()
					}
				})
			}
			d.operation = p.selections(0)
		}
	}
	return d, p.err
}

func (p *parser) selections(depth int) (all []selection) {
	p.expect("{")
	p.until("}", depth, func() { all = append(all, p.selection(depth+1)) })
	if all == nil {
		p.fail()
	}
	return all
}

func (p *parser) selection(depth int) (s selection) {
	if p.takes("...") {
		if !p.takes("on") {
			return selection{spread: p.name()}
		}
		p.name()
		return selection{inner: p.selections(depth)}
	}
	s.field = p.name()
	if p.takes(":") { // that was an alias
		s.field = p.name()
	}
	if p.takes("(") {
		s.arguments = p.pairs(")", depth)
	}
	if p.token == "{" {
		s.inner = p.selections(depth)
	}
	return s
}

func (p *parser) pairs(end string, depth int) map[string]any {
	pairs := map[string]any{}
	p.until(end, depth, func() {
		name := p.name()
		if _, isRepeated := pairs[name]; isRepeated {
			p.fail()
		}
		p.expect(":")
		pairs[name] = p.value(depth + 1)
	})
	return pairs
}

func (p *parser) value(depth int) any {
	switch token := p.next(); {
	case token == "{":
		p.pairs("}", depth)
	case token == "[":
		p.until("]", depth, func() { p.value(depth + 1) })
	case strings.HasPrefix(token, "$"):
		return variable(token[1:])
	case strings.HasPrefix(token, `"`):
		return strings.Trim(token, `"`)
	case !(syntax.Alphanumeric + "_-").MatchesFirst(token):
		p.fail()
	}
	return nil
}
