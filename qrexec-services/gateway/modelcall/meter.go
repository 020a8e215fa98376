package modelcall

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxReplyPart is the longest event, or reply without events, whose usage is read.
const maxReplyPart = 16 << 20

// counters has the folded names of the counts, and whether each counts output.
var counters = map[string]bool{
	"inputtokens": false, "cachecreationinputtokens": false, "cachereadinputtokens": false, "prompttokens": false,
	"prompttokencount": false, "tooluseprompttokencount": false,
	"outputtokens": true, "completiontokens": true, "candidatestokencount": true, "thoughtstokencount": true,
}

// Meter reads the usage from a copy of a reply, which is JSON or server-sent events. It is
// safe for concurrent use.
type Meter struct {
	Format Format

	mu      sync.Mutex
	started bool
	isJSON  bool
	part    []byte
	tooLong bool
	counts  map[string]int64
	// complete is set once no larger count can follow.
	complete bool
}

// Write never fails.
func (m *Meter) Write(reply []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if start := bytes.TrimSpace(reply); !m.started && len(start) > 0 {
		m.started, m.isJSON = true, start[0] == '{' || start[0] == '['
	}
	for line := range bytes.Lines(reply) {
		m.tooLong = m.tooLong || len(m.part)+len(line) > maxReplyPart
		if !m.tooLong {
			m.part = append(m.part, line...)
		}
		if !m.isJSON && line[len(line)-1] == '\n' {
			m.endPart()
		}
	}
	return len(reply), nil
}

// End says that the whole reply has been written.
func (m *Meter) End() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.complete = m.endPart() && len(m.counts) > 0 || m.complete
}

// endPart reports whether the part could be read.
func (m *Meter) endPart() bool {
	data, fits := bytes.TrimSpace(bytes.TrimPrefix(m.part, []byte("data:"))), !m.tooLong
	m.part, m.tooLong = m.part[:0], false
	switch {
	case string(data) == "[DONE]":
		m.complete = len(m.counts) > 0
	case fits && bytes.Contains(data, []byte(`"usage`)):
		return walk(data, m.visit) == nil
	}
	return fits
}

// visit looks only where the provider writes, and not into what the model has written.
func (m *Meter) visit(at path, _ jsontext.Kind, text string) (descend bool) {
	if len(at) == 0 {
		return true
	}
	table, key := strings.Join(at[:len(at)-1], "."), at[len(at)-1]
	tables := []string{"usage", "message.usage", "response.usage", "usagemetadata"}
	if _, counts := counters[key]; counts && slices.Contains(tables, table) {
		if m.counts == nil {
			m.counts = map[string]int64{}
		}
		m.counts[key] = max(m.counts[key], number(text)) // each event repeats the total so far
		// An agent may hang up after these, which come last.
		m.complete = m.complete || table == "response.usage" || table == "usage" && m.Format == Anthropic
	}
	return len(at) == 1 || slices.Contains(tables, table+"."+key)
}

// Usage returns the tokens that were reported, and whether that report is the final one.
func (m *Meter) Usage() (input, output int64, complete bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, n := range m.counts {
		if counters[key] {
			output += n
		} else {
			input += n
		}
	}
	return input, output, m.complete
}
