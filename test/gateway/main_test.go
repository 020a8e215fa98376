// Package gateway tests network access and API keys through the gateway.
package gateway

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
