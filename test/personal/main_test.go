// Package personal tests what makes an agent the user's own: their files, their provider and their editor.
package personal

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// prepare commits a program that is recognised as Claude Code, and runs its argument as a shell line.
func prepare(w *harness.World) *harness.World {
	w.Write("project/claude", "#!/bin/sh\nexec sh -ec \"$1\"\n")
	w.Sh("chmod +x claude; echo CLAUDE.local.md >.gitignore; git init -q; git add .; git commit -qm one")
	return w
}

func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	return harness.NewWorld(t)
}

const agent = `qubicle run $L -- ./claude "$1" </dev/null`
