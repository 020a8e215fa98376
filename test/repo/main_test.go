// Package repo tests the repository itself: its imports, its manual and the trusted programs.
package repo

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
