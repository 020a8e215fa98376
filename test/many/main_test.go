// Package many tests what a user of several agents needs: their state, messages, approvals, checks and the ui.
package many

import (
	"encoding/json"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/host/report"
)

func TestMain(m *testing.M) { harness.Main(m) }

// helper is an agent. At a terminal it says when it waits, and runs each line that it reads. With -p it
// runs its argument, or else its stdin. It keeps all that it was told in ~/told.
const helper = `#!/bin/bash
if [ "$1" = -p ]; then
	task=${2:-$(cat)}; printf '%s\n' "$task" >>~/told
	case $task in "Your work has failed"*) exec sh -c "$ON_FAILURE" ;; *) exec sh -c "$task" ;; esac
fi
echo "told before: $(cat ~/told 2>/dev/null | wc -l)"
while printf '\e]7501;state=idle\e\\ready> '; read -r line; do
	printf '\e]7501;state=working\e\\'; printf '%s\n' "$line" >>~/told; sh -c "$line" </dev/null
done
`

const helperEntry = `[agent.helper]
command = ["./helper"]
keep = ["~/told"]
resume = ["./helper"]
headless = ["-p"]
resume_headless = ["./helper", "-p"]
`

// prepare commits the helper, a file n that holds 1, and a test that wants 3 there. It adds the helper to the configuration.
func prepare(w *harness.World) *harness.World {
	w.Write("project/helper", helper)
	w.Sh(`mkdir -p "${CONFIG%/*}"; printf '\n%s' "$1" >>$CONFIG; chmod +x helper; echo 1 >n; echo 'echo "n is $(cat n)"; grep -qx 3 n' >verify
		git init -q; git add .; git commit -qm one`, helperEntry)
	return w
}

func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	return harness.NewWorld(t)
}

func list(w *harness.World, name string) (listings []report.Listing) {
	w.T.Helper()
	harness.Must(w.T, json.Unmarshal([]byte(w.Sh("qubicle list --json $1", name)), &listings))
	return listings
}

func awaitActivity(w *harness.World, name, activity string) {
	w.T.Helper()
	harness.Eventually(w.T, func() bool { return string(list(w, name)[0].Activity) == activity }, "%s to be %s", name, activity)
}

// startAtTerminal detaches a run whose command has a terminal.
func startAtTerminal(w *harness.World, name string, argv ...string) {
	w.T.Helper()
	w.OnTerminal(`qubicle run $L -d --name "$1" -- "${@:2}"`, append([]string{name}, argv...)...).Exits(0)
}
