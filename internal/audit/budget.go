package audit

import (
	"sync"
	"time"
)

// A call gets some tens of MiB of log at full speed, and then a few KiB a second.
const (
	freeRecords = 100_000
	slowRecord  = 100 * time.Millisecond
)

// Budget keeps one call from filling the disk through the log, after which no
// call would be served. Nothing is dropped: the call is slowed down. The zero
// value is ready.
type Budget struct {
	mu    sync.Mutex
	spent int
}

// Spend waits until another record may be written.
func (b *Budget) Spend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spent++; b.spent > freeRecords {
		time.Sleep(slowRecord)
	}
}
