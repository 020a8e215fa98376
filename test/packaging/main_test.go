//go:build packages

// Package packaging tests the RPM and Debian packages. Run it with make test-packages.
package packaging

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
