package gateway

import (
	"bytes"
	"io"
	"slices"
	"strings"
)

// masker overwrites secrets in what it reads, and keeps the length. It holds back only bytes
// that could be the start of a secret, so that a stream of events is not delayed.
type masker struct {
	from    io.Reader
	secrets []string

	buffer []byte
	// buffer[next:ready] can be returned, and buffer[ready:] is held back.
	next, ready int
	err         error
}

func (m *masker) Read(p []byte) (int, error) {
	for m.next == m.ready {
		if m.err != nil {
			return 0, m.err
		}
		m.fill()
	}
	n := copy(p, m.buffer[m.next:m.ready])
	m.next += n
	return n, nil
}

func (m *masker) fill() {
	held := copy(m.buffer, m.buffer[m.ready:])
	m.buffer = slices.Grow(m.buffer[:held], 32<<10)
	n, err := m.from.Read(m.buffer[held:cap(m.buffer)])
	m.buffer, m.next, m.ready, m.err = m.buffer[:held+n], 0, held+n, err
	for _, secret := range m.secrets {
		for rest, wanted := m.buffer, []byte(secret); secret != ""; {
			i := bytes.Index(rest, wanted)
			if i < 0 {
				break
			}
			rest = rest[i+copy(rest[i:], strings.Repeat("*", len(secret))):]
		}
	}
	for _, secret := range m.secrets {
		for start := max(0, len(m.buffer)-len(secret)+1); start < m.ready && err != io.EOF; start++ {
			if tail := m.buffer[start:]; string(tail) == secret[:len(tail)] {
				m.ready = start
			}
		}
	}
}
