// Package exec tests qubicle exec, which works on the project in place.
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
