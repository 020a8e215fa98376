// Package run tests qubicle run, and the commands that read its results.
package run

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) {
	t.Parallel()
	harness.RunScripts(t, "testdata/commands")
}

// TestScriptsOnEachLayer runs each script once for every transport, which $L selects.
func TestScriptsOnEachLayer(t *testing.T) {
	t.Parallel()
	for _, layer := range harness.Layers {
		t.Run(layer, func(t *testing.T) { harness.RunScripts(t, "testdata/layers", "L=--layer="+layer) })
	}
}
