package modelcall

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"sync"
)

// maxReplyPart is the longest event, or reply without events, whose usage is read.
const maxReplyPart = 16 << 20

// Meter reads the usage from a copy of a reply, which is JSON, server-sent events or Bedrock's frames. It is
// safe for concurrent use.
type Meter struct {
	Format Format

	mu               sync.Mutex
	started          bool
	isJSON, isFrames bool
	part             []byte
	tooLong          bool
	tally            tally
	// complete is set once no larger count can follow.
	complete bool
}

// Write never fails.
func (m *Meter) Write(reply []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if start := bytes.TrimSpace(reply); !m.started && len(start) > 0 {
		m.started, m.isJSON, m.isFrames = true, start[0] == '{' || start[0] == '[', start[0] == 0
	}
	if m.isFrames {
		m.readFrames(reply)
		return len(reply), nil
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

// readFrames reads an event stream of AWS. A frame has its length, that of its headers and a checksum,
// and then the headers, JSON with an event in base64, and another checksum.
func (m *Meter) readFrames(reply []byte) {
	const prelude, checksum = 12, 4
	if !m.tooLong {
		m.part = append(m.part, reply...)
	}
	for len(m.part) >= prelude {
		size, headers := int(binary.BigEndian.Uint32(m.part)), int(binary.BigEndian.Uint32(m.part[4:]))
		if size > maxReplyPart || size < prelude+headers+checksum {
			m.part, m.tooLong = nil, true
		}
		if m.tooLong || len(m.part) < size {
			return
		}
		var chunk struct{ Bytes []byte }
		if json.Unmarshal(m.part[prelude+headers:size-checksum], &chunk) == nil && bytes.Contains(chunk.Bytes, []byte(`"usage`)) {
			_ = m.read(chunk.Bytes) // a reply with no count keeps its reservation
		}
		m.part = m.part[size:]
	}
}

// End says that the whole reply has been written.
func (m *Meter) End() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.complete = m.endPart() && len(m.tally.counts) > 0 || m.complete
}

// endPart reports whether the part could be read.
func (m *Meter) endPart() bool {
	data, fits := bytes.TrimSpace(bytes.TrimPrefix(m.part, []byte("data:"))), !m.tooLong
	m.part, m.tooLong = m.part[:0], false
	switch {
	case string(data) == "[DONE]":
		m.complete = len(m.tally.counts) > 0
	case fits && bytes.Contains(data, []byte(`"usage`)):
		return m.read(data) == nil
	}
	return fits
}

// event has only the places where the provider writes, and none where the model does.
type event struct {
	Usage, UsageMetadata report
	Message, Response    struct{ Usage report }
}

func (m *Meter) read(data []byte) error {
	events := make([]event, 1)
	var into any = &events[0]
	if data[0] == '[' {
		into = &events
	}
	err := json.Unmarshal(data, into)
	for _, e := range events {
		plain, inResponse := m.tally.add(e.Usage), m.tally.add(e.Response.Usage)
		m.tally.add(e.Message.Usage)
		m.tally.add(e.UsageMetadata)
		// An agent may hang up after these, which come last.
		m.complete = m.complete || inResponse || plain && m.Format == Anthropic
	}
	return err
}

// Usage returns the tokens that were reported, and whether that report is the final one.
func (m *Meter) Usage() (input, output int64, complete bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.tally.total()
	return total.in, total.out, m.complete
}
