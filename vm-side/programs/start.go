package programs

import (
	"runtime"
	"runtime/debug"
)

// DelayCollection puts the first garbage collection off until the heap has 16 MiB. Most of our processes end before that.
func DelayCollection() {
	usual := debug.SetGCPercent(400)
	runtime.AddCleanup(new([32]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
