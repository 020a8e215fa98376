// Package dom0 tests the qrexec policy, qubicle-dom0 and the Salt states.
package dom0

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
