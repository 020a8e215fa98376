package acp

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
)

type object = map[string]any

// builder makes a message anew from the parts that its shape lists.
type builder struct {
	project string
	// stream, if set, has the end of the text that the editor will join this message's text to.
	stream *markdown
}

// value returns nil for one that does not pass.
func (b builder) value(rule string, untrustedValue any) any {
	if rule == entire {
		return untrustedValue
	}
	switch untrusted := untrustedValue.(type) {
	case []any:
		if rule == block || rule == "update" { // an editor would drop it, and join the texts around it
			return nil
		}
		list := []any{}
		for _, item := range untrusted {
			if _, isList := item.([]any); !isList {
				if kept := b.value(rule, item); kept != nil {
					list = append(list, kept)
				}
			}
		}
		return list
	case object:
		if rule == block {
			return b.block(untrusted)
		}
		return b.object(rule, untrusted)
	case string:
		if rule == prose {
			return new(markdown).defuse(untrusted)
		} else if rule == plain || rule == file && b.isInProject(untrusted) {
			return untrusted
		}
	case bool, json.Number:
		if rule == plain {
			return untrusted
		}
	}
	return nil
}

func (b builder) object(name string, untrustedObject object) any {
	if key, hasKinds := kindKeys[name]; hasKinds {
		kind, _ := untrustedObject[key].(string)
		name += " " + kind
	}
	fields, isKnown := shapes[name]
	if !isKnown {
		return nil
	}
	kept := object{}
	for key, rule := range fields {
		value := b.value(rule, untrustedObject[key])
		if _, isText := value.(string); rule == file && !isText || value == nil && (rule == block || rule == "update") {
			return nil
		} else if value != nil {
			kept[key] = value
		}
	}
	return kept
}

// isInProject follows the links on this machine, as the editor would.
func (b builder) isInProject(untrustedPath string) bool {
	return filepath.Clean(untrustedPath) == untrustedPath && fsutil.Within(untrustedPath, b.project) && fsutil.Within(fsutil.Real(untrustedPath), b.project)
}

// block turns all that an editor would have to fetch or open into text.
func (b builder) block(untrustedBlock object) any {
	text, _ := untrustedBlock["text"].(string)
	kind, _ := untrustedBlock["type"].(string)
	data, _ := untrustedBlock["data"].(string)
	mime, _ := untrustedBlock["mimeType"].(string)
	_, notBase64 := base64.StdEncoding.DecodeString(data)
	switch {
	case kind == "image" && data != "" && notBase64 == nil && slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, mime) && b.stream == nil:
		return object{"type": kind, "data": data, "mimeType": mime}
	case kind == "resource":
		resource, _ := untrustedBlock["resource"].(object)
		text, _ = resource["text"].(string)
	case kind == "resource_link":
		text, _ = untrustedBlock["name"].(string)
	case kind != "text":
		text = "(Qubicle has left out a part that is no text.)"
	}
	stream := b.stream
	if stream == nil {
		stream = &markdown{}
	}
	return object{"type": "text", "text": stream.defuse(text)}
}

// loader matches the Markdown and the HTML that make a viewer load something with no click: an image, an element that
// embeds or restyles, and the attributes by which any other element can. It matches no more than is needed to tell.
var loader = pattern.Lazy(`(?i)!\[|<(?:img|image|video|audio|source|track|i?frame|object|embed|link|script|style|svg|math|meta|base)|[\s"'/](?:src|style|background)\s*=`)

// markdown is a text that arrives in pieces, of which a guest chooses the ends.
type markdown struct {
	// tail is the end of what has passed. hasTag is set once that has had the start of an HTML tag.
	tail   string
	hasTag bool
}

var tagStart = pattern.Lazy(`<[a-zA-Z]`)

// defuse puts a space or an underscore before the last character of each loader, so that it is shown as text.
func (m *markdown) defuse(untrustedPiece string) string {
	text := m.tail + untrustedPiece
	firstTag := len(text)
	if m.hasTag {
		firstTag = 0
	} else if at := tagStart().FindStringIndex(text); at != nil {
		firstTag, m.hasTag = at[0], true
	}
	var out strings.Builder
	done := len(m.tail)
	for _, at := range loader().FindAllStringIndex(text, -1) {
		_, size := utf8.DecodeLastRuneInString(text[:at[1]])
		if last := at[1] - size; last >= done && (text[last] != '=' || at[0] >= firstTag) {
			fmt.Fprint(&out, text[done:last], map[bool]string{true: " ", false: "_"}[text[last] == '['])
			done = last
		}
	}
	out.WriteString(text[done:])
	const longest = 40 // of a loader, once its white space is one character
	tail := blanks().ReplaceAllString(m.tail+out.String(), " ")
	m.tail = tail[max(len(tail)-longest, 0):]
	return out.String()
}

var blanks = pattern.Lazy(`\s+`)
