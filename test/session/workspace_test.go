package session

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

var starts = []string{"exec", "exec --session dev", "run", "run --layer qubes"}

func TestAReadOnlyWorkspace(t *testing.T) {
	w := newWorld(t)
	before := w.Fingerprint("project", true)
	for _, start := range starts {
		p := w.Start(`cd sub; qubicle $1 --workspace ro -- sh -ec 'cat g; git log --format=%s; touch /tmp/fine; touch new'`, start)
		p.Exits(1, "cannot touch 'new': Read-only file system")
		harness.Equal(t, p.Stdout.String(), "b\none\n")
	}
	harness.Equal(t, w.Fingerprint("project", true), before)
	harness.Equal(t, w.Sh("qubicle stop dev; qubicle list"), "")
	w.Start("qubicle run --workspace ro --apply -- true").Exits(125, "nothing to --apply")
	w.Start("qubicle run --workspace read -- true").Exits(125, "must be rw, ro or none")
}

func TestNoWorkspace(t *testing.T) {
	w := newWorld(t)
	w.Configure("[profile.default.gateway]\nunlisted = \"deny\"\n")
	w.Sh("echo secret | tee f ~/own; head -c 3000000 /dev/urandom >../bytes")
	for _, start := range starts {
		for _, dir := range []string{"project", "home"} {
			p := w.Start(`cd ../$2; qubicle $1 --workspace none -- sh -c 'cat; grep -rsl -e secret -e Tester . ~ /workspace "$0" >&2; touch new; curl -so /dev/null http://example.com' $PWD <../bytes | cmp - ../bytes`, start, dir)
			p.Exits(0, "denied example.com:80")
			harness.Equal(t, strings.Contains(p.Stderr.String(), "\n/") || strings.HasPrefix(p.Stderr.String(), "/"), false)
		}
	}
	harness.Equal(t, w.Sh("qubicle stop dev; cd; qubicle stop dev; qubicle list --all; find ../project . -name new"), "")
}
