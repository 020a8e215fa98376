package environment

import (
	"slices"
	"testing"

	"qubicle/test/harness"
)

// cachedSetup notes what it can see, and a number that differs each time that it runs.
const cachedSetup = `[profile.default]
setup = ["sh", "-ec", "echo installing; seen=$(find . -type f | sort | xargs); mkdir -p deps ~/.cache; echo $seen ${SSH_AUTH_SOCK:-} >deps/seen; od -An -N8 -tx8 /dev/urandom | tee ~/.cache/stamp >deps/stamp"]
setup_inputs = ["*.lock"]
`

func withCachedSetup(w *harness.World) {
	w.Configure(cachedSetup)
	w.Sh(`printf 'deps\nnode_modules\n' >.gitignore; echo 1 >a.lock; echo code >main; mkdir node_modules; touch node_modules/x` + commit)
}

func TestTheResultOfASetupIsStored(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		withCachedSetup(w)
		stamp := func(said, flags string) string {
			p := w.Start(`qubicle run $L $1 -- sh -ec 'cmp deps/stamp ~/.cache/stamp; cat deps/stamp'; qubicle diff`, flags)
			p.Exits(0, said)
			return p.Stdout.String()
		}
		first := stamp("setup: installing", "")
		w.Sh("echo changed >main")
		harness.Equal(t, stamp("using the stored result", ""), first)
		harness.Equal(t, w.Sh("qubicle run $L -- cat deps/seen"), "./a.lock\n")

		seen := []string{first}
		for _, change := range []struct{ script, flags string }{
			{"echo 2 >a.lock", ""}, {"touch b.lock", ""}, {"", "--env X=1"}, {"qubicle drop --caches", ""},
			{`sed -i 's/installing/installing again/' $CONFIG`, ""}, {`echo 'copy = ["~/c"]' >>$CONFIG; echo 1 >~/c`, ""}, {"echo 2 >~/c", ""},
		} {
			w.Sh(change.script)
			next := stamp("setup: installing", change.flags)
			harness.Equal(t, slices.Contains(seen, next), false)
			seen = append(seen, next)
		}
		w.Start("cp -a . ../copy; cd ../copy; qubicle run $L -- true").Exits(0, "setup: installing")
	})
}

func TestAnAgentCannotShapeAStoredSetup(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		withCachedSetup(w)
		w.Configure(cachedSetup + w.VaultRule("key", "use = [\"login\"]\naction = \"allow\""))
		w.Sh(`qubicle run $L -- sh -ec 'test -S $SSH_AUTH_SOCK; echo evil | tee deps/seen deps/extra ~/.cache/extra'`)
		harness.Equal(t, w.Sh("qubicle run $L -- sh -c 'cat deps/seen; ls deps; ls ~/.cache'"), "./a.lock\nseen\nstamp\nstamp\n")

		// An input that an agent has changed gets a result of its own.
		before := w.Sh("qubicle run $L -- cat deps/stamp")
		w.Sh("qubicle run $L --name evil -- sh -c 'echo evil >a.lock'")
		w.Start("qubicle run --continue evil -- true").Exits(0, "setup: installing")
		harness.Equal(t, w.Sh("qubicle run $L -- cat deps/stamp"), before)
	})
}

func TestASetupLeavesNoProcessAndReplacesNoFile(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh("echo a >in; echo mine >f" + commit)
		w.Configure(`[profile.default]
setup = ["sh", "-ec", "echo theirs | tee f in; git init -q; git config core.pager evil; setsid sleep 654 >/dev/null 2>&1 &"]
setup_inputs = ["in"]`)
		harness.Equal(t, w.Sh(`qubicle run $L -- sh -c 'cat f in; git config core.pager; grep -sla "sleep.65[4]" /proc/[0-9]*/cmdline; true'`), "mine\na\n")
	})
}

func TestAFailedSetupIsNotStored(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		w.Sh("touch in other" + commit)
		for keys, outcome := range map[string]struct {
			status int
			said   string
		}{
			`setup = ["cat", "other"]`:                                       {125, "the setup sees only the files in setup_inputs"},
			`setup = ["curl", "-f", "http://example.com"]`:                   {125, "denied example.com:80"},
			"setup = [\"sleep\", \"600\"]\ntimeout = \"1s\"":                 {124, "timed out after 1s"},
			"setup = [\"truncate\", \"-s2M\", \"big\"]\nmax_size = \"1MiB\"": {125, "larger than max_size"},
		} {
			w.Configure("[profile.default]\ngateway.unlisted = \"deny\"\nsetup_inputs = [\"in\"]\n" + keys)
			w.Start("qubicle run $L -- echo ran").Exits(outcome.status, outcome.said)
			w.Start("qubicle drop --caches").Exits(0, "0 setup results")
		}
	})
}
