// Package bench tests the speed of runs. Run it with make bench.
package bench

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
