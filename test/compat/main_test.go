// Package compat tests this release against the programs and the files of the first release.
package compat

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.MainWithRelease(m) }
