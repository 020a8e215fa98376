// Package vm tests the VM layer. Emulation is slow, so make test runs this package after the others.
package vm

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
