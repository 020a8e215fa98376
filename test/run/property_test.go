package run

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"qubicle/internal/untrusted"
	"qubicle/test/harness"
)

// edits draws a script of changes to a folder. Few names make for many
// collisions between files, folders and links. A step that fails, fails alike
// wherever it runs.
func edits(t *rapid.T, label string) string {
	name := rapid.SampledFrom([]string{"a", "b", "c d", "-e", "ü", "f\n", "g\xff", "*"})
	path := rapid.Map(rapid.SliceOfN(name, 1, 3), func(names []string) string { return untrusted.Shell("./" + strings.Join(names, "/")) })
	content := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"x", `\n`, `\r\n`, `\0`, "é", " "}), 0, 8),
		func(parts []string) string { return strings.Join(parts, "") })
	step := rapid.Custom(func(t *rapid.T) string {
		p, q := path.Draw(t, "path"), path.Draw(t, "other")
		switch rapid.IntRange(0, 7).Draw(t, "kind") {
		case 0, 1, 2:
			return fmt.Sprintf("room %s; printf '%s' >>%[1]s", p, content.Draw(t, "content"))
		case 3:
			return fmt.Sprintf("room %s; rm -rf %[1]s; ln -s %s %[1]s", p, untrusted.Shell("./"+name.Draw(t, "target")))
		case 4:
			return "test -f " + p + " && chmod u+x " + p
		case 5:
			return fmt.Sprintf("room %s; mv -T %s %[1]s", q, p)
		case 6:
			return "git add -A; git commit -qm step"
		}
		return "rm -rf " + p
	})
	const room = `room() { local d=${1%/*}; mkdir -p "$d" || { rm -f "$d"; mkdir -p "$d"; }; }`
	return "exec >/dev/null 2>&1; " + room + "\n" + strings.Join(rapid.SliceOfN(step, 3, 14).Draw(t, label), "\n") + "\ntrue"
}

func TestARoundTripEqualsADirectRun(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "25", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			harness.Must(t, f.Value.Set(value))
		}
	}
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		w := harness.NewWorld(t)
		start := rapid.SampledFrom([]string{"", "git init -q", "git init -q; git config core.autocrlf true"}).Draw(r, "start")
		w.Sh(start+`
			bash -c "$1"
			find . -mindepth 1 -type d -empty ! -path './.git/*' -delete # as in git, an empty folder does not travel
			cp -a . ../direct`, edits(r, "project"))
		before, work := w.Fingerprint("project", false), edits(r, "work")
		w.Sh(`qubicle run --layer "$2" -- bash -c "$1"; qubicle apply --accept-risky; cd ../direct; bash -c "$1"`,
			work, rapid.SampledFrom(harness.Layers).Draw(r, "layer"))
		want := w.Fingerprint("direct", false)
		if got := w.Fingerprint("project", false); got != want {
			r.Fatalf("after apply:\n%s\nafter a direct run:\n%s", got, want)
		}
		if want != before {
			w.Sh("qubicle undo")
		}
		if got := w.Fingerprint("project", false); got != before {
			r.Fatalf("after undo:\n%s\nbefore the run:\n%s", got, before)
		}
	})
}
