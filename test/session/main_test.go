// Package session tests qubicle exec --session, and sandboxes with less than the whole project.
package session

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newWorld has a repository with one commit. In its scripts, "s SCRIPT" runs a script in the session dev.
func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("bin/s", "#!/bin/sh\nexec qubicle exec --session dev -- sh -ec \"$@\"\n")
	w.Env = append(w.Env, "PATH="+w.Path("bin")+":"+strings.TrimSpace(w.Sh("chmod +x ../bin/s; echo $PATH")))
	w.Sh("mkdir sub; echo a >f; echo b >sub/g; git init -q; git add .; git commit -qm one")
	return w
}
