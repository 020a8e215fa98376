package process

import (
	"strings"
	"sync"

	"qubicle/internal/untrusted"
)

// tailSize holds any error message worth reading.
const tailSize = 4 << 10

// Tail is a writer that keeps the last few KiB, for the stderr of a program
// that may never stop talking. The zero value is ready and safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p[max(0, len(p)-tailSize):]...)
	t.data = t.data[max(0, len(t.data)-tailSize):]
	return len(p), nil
}

// String returns what was kept, escaped.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return untrusted.Text(strings.TrimSpace(string(t.data)))
}
