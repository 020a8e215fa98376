// Package apply tests qubicle apply and undo.
package apply

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) {
	t.Parallel()
	harness.RunScripts(t, "testdata")
}
