// Package modelcall reads the JSON of a model call: which of the provider's own tools a
// request asks for, and how many tokens its reply says were used.
package modelcall

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"qubicle/internal/pattern"
)

// Format is the API whose JSON a provider speaks.
type Format string

// The formats.
const (
	Anthropic Format = "anthropic"
	OpenAI    Format = "openai"
	Gemini    Format = "gemini"
)

// Tool is something that a request asks the provider itself to do, or an unknown part that might.
type Tool struct {
	UntrustedName string
	// Search is set for a web search, which takes a query and opens no address.
	Search bool
}

// Request is what the gateway needs to know of a request.
type Request struct {
	UntrustedModel string
	// Tools has a few of the tools that are asked for, and always one that is no search if there is such a one.
	Tools []Tool
	// MaxOutput is the most tokens that a reply may have, or 0 if the request sets no limit.
	MaxOutput int64
	// Choices is how many replies are asked for, and Fallbacks how often the provider may start again with another model.
	Choices, Fallbacks int64
	// Uncounted is set if the request can spend more than its reply reports.
	Uncounted bool
}

const (
	maxTools = 8
	// maxDepth is for known objects and lists, of which no request nests more than a dozen.
	maxDepth = 32
	// maxFallbacks is above what a provider accepts, and keeps the cost from overflowing.
	maxFallbacks = 100
)

// Inspect reads the body of a request. It refuses a key that appears twice or in an unusual
// spelling, because a provider might read that in another way.
func Inspect(format Format, untrustedBody []byte) (Request, error) {
	i := inspector{
		Request: Request{Choices: 1}, format: format, shapes: shapes[format](), unknown: unknowns{isRisky: map[string]bool{}},
		untrustedBody: untrustedBody, in: jsontext.NewDecoder(bytes.NewBuffer(untrustedBody), lenient),
	}
	if err := i.value(field{kind: "request"}); err != nil {
		return i.Request, err
	}
	if _, err := i.in.ReadToken(); err != io.EOF {
		return i.Request, errors.New("more follows the JSON value")
	}
	if i.unlimited {
		i.MaxOutput = 0
	}
	return i.Request, nil
}

type inspector struct {
	Request
	format        Format
	shapes        map[shapeName]shape
	untrustedBody []byte
	in            *jsontext.Decoder
	ahead         jsontext.Decoder
	unknown       unknowns
	// unlimited is set if a provider might ignore the output limit that was found.
	unlimited bool
}

// value reads what a field holds. An unknown field has only a name.
func (i *inspector) value(f field) error {
	kind := i.in.PeekKind()
	switch {
	case i.in.StackDepth() >= maxDepth:
		return fmt.Errorf("it is nested more than %d deep", maxDepth)
	case f.rule == data || kind == 'n':
		return i.in.SkipValue()
	case kind == '[':
		_, err := i.in.ReadToken()
		for err == nil && i.in.PeekKind() != ']' {
			err = i.value(f)
		}
		if err == nil {
			_, err = i.in.ReadToken()
		}
		return err
	case f.rule == fallback:
		i.Fallbacks = min(i.Fallbacks+1, maxFallbacks)
	}
	switch {
	case kind != '{':
		untrustedScalar, err := i.in.ReadValue()
		if err == nil {
			i.scalar(f, untrustedScalar)
		}
		return err
	case f.kind == "":
		i.add(Tool{UntrustedName: f.name})
		return i.in.SkipValue()
	case f.rule == search:
		i.add(Tool{f.name, true})
	}
	return i.object(f)
}

// typeDate is the version of a type, as in web_search_20250305 and web_search_2025_08_26.
var typeDate = pattern.Lazy(`\B(_[0-9]+)+$`)

func (i *inspector) object(of field) error {
	_, err := i.in.ReadToken()
	s, name := i.shapes[shapeName{of.kind, ""}], of.name
	if s.hasTypes {
		untrustedType := typeOf(&i.ahead, i.untrustedBody, i.in.InputOffset())
		s, name = i.shapes[shapeName{of.kind, cmp.Or(typeDate().ReplaceAllString(untrustedType, ""), "-")}], cmp.Or(untrustedType, name)
	}
	if s.fields == nil {
		i.add(Tool{UntrustedName: name})
	}
	lacking := s.needed
	for err == nil && i.in.PeekKind() != '}' {
		var f field
		f, err = i.key(s)
		if err != nil {
			break
		}
		if next := i.in.PeekKind(); f.rule == off && next == 'f' || f.rule == required && next == '{' {
			lacking = ""
		}
		err = i.value(f)
	}
	if lacking != "" {
		i.add(Tool{UntrustedName: name + " without " + lacking})
	}
	if err == nil {
		_, err = i.in.ReadToken()
	}
	return err
}

// key reads the next key of an object.
func (i *inspector) key(s shape) (field, error) {
	raw, err := i.in.ReadValue()
	untrustedName := textOf(raw, maxText)
	f, known := s.fields[fold(untrustedName)]
	switch {
	case s.fields == nil: // the whole object has been reported
		return field{rule: data}, err
	case !known:
		return field{name: untrustedName}, err
	case untrustedName != f.name && i.format != Gemini: // which takes two spellings, and rejects the others
		return f, fmt.Errorf("it spells the key %s as %s", f.name, untrustedName)
	}
	return f, err
}

func (i *inspector) scalar(f field, untrustedScalar jsontext.Value) {
	if f.rule == text || f.rule == off {
		return
	}
	switch untrustedText := textOf(untrustedScalar, maxText); f.rule {
	case inline, contents:
		if !strings.HasPrefix(untrustedText, "data:") && (f.rule == inline || strings.ContainsAny(untrustedText, ":. ")) {
			i.add(Tool{UntrustedName: "a file by its URL"})
		}
	case tool:
		i.add(Tool{UntrustedName: f.name})
	case search:
		i.add(Tool{untrustedText, true})
	case model:
		i.UntrustedModel = untrustedText
		if name := strings.ToLower(untrustedText); strings.Contains(name, "-search") || strings.Contains(name, ":online") || strings.Contains(name, "@preset/") {
			i.add(Tool{UntrustedName: "a model that browses"})
		}
	case limit:
		i.MaxOutput, i.unlimited = max(i.MaxOutput, number(untrustedText)), i.unlimited || number(untrustedText) == 0
	case choices:
		i.Choices = max(i.Choices, number(untrustedText))
	case uncounted:
		i.Uncounted = i.Uncounted || untrustedScalar.Kind() != 'f'
	default:
		if !i.unknown.isHarmless(f.name, untrustedScalar) {
			i.add(Tool{UntrustedName: f.name})
		}
	}
}

func (i *inspector) add(tool Tool) {
	alike := 0
	for _, other := range i.Tools {
		if other.Search == tool.Search {
			alike++
		}
	}
	if alike < maxTools && !slices.Contains(i.Tools, tool) {
		i.Tools = append(i.Tools, tool)
	}
}
