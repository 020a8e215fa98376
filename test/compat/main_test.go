// Package compat tests this release against what earlier releases have stored.
package compat

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
