// Package session tests the private layer of qubicle exec, its sessions, and sandboxes with less than the whole project.
package session

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newWorld has a repository with one commit. In its scripts, "s SCRIPT" runs a script in the session dev,
// and "x SCRIPT" runs it alone.
func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("bin/s", "#!/bin/sh\nexec qubicle exec --session dev -- sh -ec \"$@\"\n")
	w.Write("bin/x", "#!/bin/sh\nexec qubicle exec -- sh -ec \"$@\"\n")
	w.Env = append(w.Env, "PATH="+w.Path("bin")+":"+strings.TrimSpace(w.Sh("chmod +x ../bin/?; echo $PATH")))
	w.Sh("mkdir sub; echo a >f; echo b >sub/g; git init -q; git add .; git commit -qm one")
	return w
}
