// Package compat tests this release against what earlier releases have stored, and against the programs of the last one.
package compat

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m, buildLastRelease) }
