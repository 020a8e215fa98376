// Package prompt tests the questions that the user is asked. Every test that starts an X server
// belongs here, because servers in different network namespaces would pick the same display.
package prompt

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
