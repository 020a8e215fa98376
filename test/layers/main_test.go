// Package layers tests the isolation of the sandbox and container layers.
package layers

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
