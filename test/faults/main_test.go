// Package faults tests crashes, damaged stores, cut links and hostile guests.
package faults

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
