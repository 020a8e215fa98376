// Package vault tests signing and logins through the vault.
package vault

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
