package history

import (
	"fmt"
	"maps"
	"regexp"
)

// useExec runs a command on the project's private layer, alone or in a session. That must then have the same words as the project.
func (m *model) useExec() {
	exec := "qubicle exec " + m.pick([]string{"", "--session s ", "--session s "}) + "-- sh -ec "
	before := m.project()
	mustBeAsBefore := func() {
		if got := m.project(); !maps.Equal(got, before) {
			m.t.Fatalf("the project had %v, and has %v", before, got)
		}
	}
	switch n := m.random.IntN(10); {
	case n < 2:
		m.sh(exec + `'rm -f file*; echo w99x0 | tee shared >made'; qubicle undo $(basename $(ls -dt $RUNS/x* | head -n 1))`)
		mustBeAsBefore()
	case n < 4:
		m.killSession(m.write("exec"))
	case m.wild || m.stashed || n < 6:
		m.sh(exec + "'" + m.write("exec") + "'")
	case n < 8:
		m.sh(exec + "'" + m.write("exec") + "; git add -A; git commit -q --allow-empty -m exec'")
		if status := m.sh("git status --short; git log -1 --format=%s; git fsck --no-dangling"); status != "exec\n" {
			m.t.Fatalf("the commit has not arrived whole:\n%s", status)
		}
	default:
		m.sh(exec + "'git stash -q -u'")
		if m.random.IntN(2) == 0 {
			m.killSession("true")
		}
		m.sh(exec + `'test -z "$(git stash list)" || git stash pop -q'`)
		mustBeAsBefore()
	}
	m.checkNothingIsLost()
	if got, want := wordsIn(m.Sh(exec+"'cat $(ls -A | grep -v ^.git$)'")), m.project(); !maps.Equal(got, want) {
		m.t.Fatalf("a command sees %v, and the project has %v", got, want)
	}
}

// killSession kills the session's holder at some moment after script has run, and applies what had not arrived.
func (m *model) killSession(script string) {
	said := m.sh(fmt.Sprintf(`qubicle exec --session s -- sh -ec '%s; echo done; sleep 600' | { read -r line; sleep 0.%02d; kill -KILL %s; }
		qubicle exec --session s -- true 2>&1`, script, m.random.IntN(50), holderOf("s")))
	if run := regexp.MustCompile(`qubicle apply (\w+)`).FindStringSubmatch(said); run != nil {
		m.sh("qubicle apply " + run[1])
	}
}
