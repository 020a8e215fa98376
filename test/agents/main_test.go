//go:build agents

// Package agents tests real agents against a mock model. Run it with make test-agents.
package agents

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
