package sandbox

import (
	"runtime"
	"sync"
)

// spareThreads is how many threads Init may need at once beside its first: two for
// signals, one for each control socket and for polling, and those that run goroutines.
const spareThreads = 8

// reserveThreads starts Init's threads before the job runs. They count towards the job's process
// limit, and Go crashes if it cannot start one. It keeps an idle thread for later.
func reserveThreads() {
	runtime.GOMAXPROCS(1)
	var started sync.WaitGroup
	started.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}
