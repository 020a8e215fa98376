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

// Metered returns a Log for one call, which cannot fill the disk and so stop all
// others. Nothing is dropped: the call is slowed down.
func (l Log) Metered() Log {
	l.budget = &budget{}
	return l
}

type budget struct {
	mu    sync.Mutex
	spent int
}

// spend waits until another record may be written.
func (b *budget) spend() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent++
	if b.spent > freeRecords {
		time.Sleep(slowRecord)
	}
}
