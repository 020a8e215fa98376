// Package history tests how apply, undo, sync and resume work together, and with the user's own git.
package history

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// prelude makes a repository with the files a and b, and defines what the scripts have in common.
const prelude = `seq 20 >a; seq 20 >b; git init -q; git add -A; git commit -qm first
	idle() { qubicle run $L -d --name r "$@" -- sleep 600 >/dev/null; }
	agent() { qubicle shell r -- sh -ec "$1"; }
	changed() { qubicle show --json "$@" | python3 -c 'import json, sys; print(*[c["path"] for c in json.load(sys.stdin)["changes"]])'; }
	mate() { git -c user.name=Mate commit -qm "$@"; }
`

// story is a script, and all that it must print.
type story struct{ script, want string }

func tell(t *testing.T, stories map[string]story) {
	t.Parallel()
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			harness.EachLayer(t, func(t *testing.T, w *harness.World) { harness.Equal(t, w.Sh(prelude+s.script), s.want) })
		})
	}
}
