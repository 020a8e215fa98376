// Package vm tests the VM layer. Emulation is slow, so make test runs this package after the others.
package vm

import (
	"testing"
	"time"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) {
	// One emulated run can take minutes, and three times as long on a busy machine.
	harness.WaitTimeout = 12 * time.Minute
	harness.Main(m)
}
