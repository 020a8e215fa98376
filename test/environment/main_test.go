// Package environment tests what a command finds in its guest: borrowed folders, the result
// of a setup, toolchains and git.
package environment

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// put defines a shell function that writes an executable file, and the folders above it.
const put = `put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; chmod +x "$1"; }
`

const commit = "\ntest -e .git || git init -q; git add -A; git commit -q --allow-empty -m commit\n"
