// Package exec tests qubicle exec: what reaches the project, and what must not.
package exec

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) {
	t.Parallel()
	harness.RunScripts(t, "testdata")
}
