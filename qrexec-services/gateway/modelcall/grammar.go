package modelcall

import (
	"strings"
	"sync"
)

// A grammar lists the objects that a request is known to hold. Each key is the name of a kind
// of object. If types follow the name, the fields are only for objects of those types, in any
// dated version. "-" is the lack of a type, and a type that no key lists is unknown. The fields
// of "*" are for all objects.
type grammar map[string]fields

// fields says what some keys hold: the name of a kind of object, one of the rules below, or
// a kind and then a rule. A list may hold the same.
type fields map[string]string

// The rules. Each starts with a space, so that it can be added to a kind.
const (
	text      = " text"      // any scalar
	data      = " data"      // anything; it is the agent's own, such as a tool's schema or arguments
	inline    = " inline"    // a file, which must be a data: URL
	contents  = " contents"  // a file, which must be base64 or a data: URL
	tool      = " tool"      // asks the provider to do more than search
	search    = " search"    // asks the provider to search
	off       = " off"       // must be there, and false
	required  = " required"  // must be there, and an object
	model     = " model"     // the model's name
	limit     = " limit"     // the most tokens in a reply
	choices   = " choices"   // the number of replies
	fallback  = " fallback"  // each entry can be another attempt at the whole request
	uncounted = " uncounted" // unless it is false, the reply may not report all that is spent
)

// shape has the fields of one kind and type of object, by their folded names.
type shape struct {
	fields map[string]field
	// hasTypes is set on a kind whose types have shapes of their own.
	hasTypes bool
	// needed describes the field that must be there. A shape has at most one.
	needed string
}

type field struct{ name, kind, rule string }

type shapeName struct{ kind, typ string }

var shapes = map[Format]func() map[shapeName]shape{
	Anthropic: sync.OnceValue(anthropic.compile), OpenAI: sync.OnceValue(openAI.compile), Gemini: sync.OnceValue(gemini.compile),
}

func (g grammar) compile() map[shapeName]shape {
	all := map[shapeName]shape{}
	for heading, own := range g {
		words := strings.Fields(heading)
		kind, types := words[0], words[1:]
		untyped := newShape(g["*"], g[kind])
		untyped.hasTypes = len(types) > 0 || all[shapeName{kind, ""}].hasTypes
		all[shapeName{kind, ""}] = untyped
		for _, typ := range types {
			all[shapeName{kind, typ}] = newShape(fields{"type": text}, g["*"], g[kind], own)
		}
	}
	return all
}

func newShape(parts ...fields) shape {
	s := shape{fields: map[string]field{}}
	for _, part := range parts {
		for names, holds := range part {
			kind, rule, _ := strings.Cut(holds, " ")
			for name := range strings.FieldsSeq(names) {
				f := field{name, kind, " " + rule}
				s.fields[fold(name)] = f
				switch f.rule {
				case off:
					s.needed = name + " = false"
				case required:
					s.needed = name
				}
			}
		}
	}
	return s
}
