package offer

import (
	"sync"
	"time"

	"qubicle/internal/audit"
)

// A call may write some tens of MiB of log at full speed, and after that a few KiB a second.
const (
	burstRecords = 100_000
	recordDelay  = 100 * time.Millisecond
)

// RateLimited returns a log for one call that keeps the call from filling the disk, which
// would stop all other calls. It slows the call down, and never drops a record.
func RateLimited(log audit.Log) audit.Log {
	var mu sync.Mutex
	records, limited := 0, log
	limited.Write = func(line []byte) error {
		mu.Lock()
		defer mu.Unlock()
		records++
		if records > burstRecords {
			time.Sleep(recordDelay)
		}
		return log.Append(line)
	}
	return limited
}
