package environment

import (
	"fmt"
	"testing"

	"qubicle/test/harness"
)

func withDependencies(w *harness.World) {
	w.Sh(put + `printf 'node_modules\n.venv\n.env\nbuild\n' >.gitignore; put src/f a
		put node_modules/p/index.js one; put packages/a/package.json {}; put packages/a/node_modules/q/index.js two
		mkdir node_modules/.bin; ln -s ../p/index.js node_modules/.bin/p
		put .venv/pyvenv.cfg 'home = /usr/bin'
		for f in .env build/out .venv/pip.conf node_modules/.cache/bundle; do put $f secret; done` + commit)
}

func TestDependenciesAreBorrowedAndNeverReturned(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		withDependencies(w)
		before := w.Fingerprint("project", false)
		p := w.Start(`qubicle run $L -- sh -ec 'cat node_modules/.bin/p packages/a/node_modules/q/index.js; grep -rl secret . || true
			mv node_modules/p node_modules/renamed; rm -rf node_modules; mkdir node_modules; echo new >node_modules/new
			echo more >>.venv/pyvenv.cfg; rm .gitignore; echo b >>src/f'`)
		p.Exits(0, "borrowing .venv, node_modules, packages/a/node_modules", "2 files changed")
		harness.Equal(t, p.Stdout.String(), "one\ntwo\n")
		harness.Equal(t, w.Fingerprint("project", false), before)
		harness.Contains(t, w.Sh("qubicle show"), "packages/a/node_modules")
		harness.Equal(t, w.Sh("qubicle diff | grep ^diff | cut -d' ' -f3"), "a/.gitignore\na/src/f\n")
		harness.Equal(t, w.Sh("qubicle run $L -- true; qubicle diff"), "")
	})
}

func TestBorrowingCanBeTurnedOff(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		withDependencies(w)
		for _, c := range []struct{ borrow, flags, want string }{
			{"[]", "", "packages src"},
			{`["..."]`, "--clean", "packages src"},
			{"[]", "--borrow build", "build packages src"},
			{`["...", "build"]`, "", "build node_modules packages src"},
		} {
			w.Configure("[profile.default]\nborrow = " + c.borrow)
			harness.Equal(t, w.Sh("qubicle run $L $1 -- ls | xargs", c.flags), c.want+"\n")
		}
	})
}

func TestARealVirtualenvWorks(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(`/usr/bin/python3 -m venv env3; echo env3 >.gitignore` + commit)
		harness.Contains(t, w.Sh("qubicle run $L -- env3/bin/pip --version"), w.Path("project/env3/lib/"))
		harness.Equal(t, w.Sh(`qubicle run $L -- sh -c 'pwd; cd /workspace; ls'`), w.Path("project")+"\nenv3\n")
	})
}

// An agent can write these folders under exec.
func TestNothingInABorrowedFolderLeadsToTheHost(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(put + `printf 'node_modules\n.venv\nvenv\n' >.gitignore; put ~/private/bin/python secret; put ~/private/lib/key secret
			ln -s ~/private node_modules; mkdir -p .venv/bin; ln -s ~/private/bin/python .venv/bin/python; ln -s ~/private/lib .venv/lib
			echo "home = $HOME/private/bin" >.venv/pyvenv.cfg; mkfifo .venv/pipe` + commit)
		p := w.Start(`PATH=$PWD/.venv/bin:$PATH VIRTUAL_ENV=$PWD/.venv qubicle run $L -- sh -c 'grep -Rs secret . ~; ls -A .venv | xargs'`)
		p.Exits(0, "node_modules is not borrowed, because a link is never followed")
		harness.Equal(t, p.Stdout.String(), "bin lib pyvenv.cfg\n")
		w.Start(`qubicle run $L -- $PWD/.venv/bin/python`).Exits(127, "not found")
	})
}

func TestACacheOfTheHomeIsBorrowedOnRequest(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(put + `put ~/go/pkg/mod/m@v1/file cached; chmod -R a-w ~/go/pkg/mod/m@v1; put ~/go/private secret`)
		before := w.Fingerprint("home/go", true)
		w.Start("qubicle run $L -- sh -c 'cat ~/go/pkg/mod/m@v1/file'").Exits(1, "No such file")
		p := w.Start(`qubicle run $L --borrow ~/go/pkg/mod -- sh -ec 'cd ~/go; ls; cat pkg/mod/*/file
			chmod -R u+w pkg/mod; echo poisoned >pkg/mod/m@v1/file; mkdir pkg/mod/new; rm -r pkg/mod/m@v1'`)
		p.Exits(0, "borrowing ~/go/pkg/mod")
		harness.Equal(t, p.Stdout.String(), "pkg\ncached\n")
		harness.Equal(t, w.Fingerprint("home/go", true), before)
	})
}

func TestWhatIsTooLargeToBorrow(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(`echo node_modules >.gitignore; mkdir node_modules; truncate -s 2M node_modules/large` + commit)
		w.Configure("[profile.default]\nmax_size = \"1MiB\"\n")
		p := w.Start("qubicle run $L -- ls")
		p.Exits(0, "node_modules is not borrowed, because it has more than 1 MiB")
		harness.Equal(t, p.Stdout.String(), "")
		w.Start("qubicle run $L --borrow node_modules -- ls").Exits(125, "cannot borrow node_modules", "raise max_size")
	})
}

func TestALargeDefaultIsNotSentToADisposable(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`echo node_modules >.gitignore; mkdir node_modules; truncate -s 2G node_modules/large`)
	w.Start("qubicle run --layer qubes -- test ! -e node_modules").Exits(0, "node_modules is not borrowed, because it has more than 1 GiB")
}

func TestCredentialsCannotBeBorrowed(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("mkdir -p ~/.ssh ~/keys; ln -s .ssh ~/cache; ln -s . ~/all; touch ~/keys/k")
	for entry, said := range map[string]string{
		"~":        "the whole home folder cannot be borrowed",
		"~/.ssh":   "where secrets are kept",
		"~/.cargo": `name only the cache, like "~/.cargo/registry"`,
		"~/cache":  "~/cache would show the agent ~/.ssh",
		"~/all":    "leads to the whole home folder",
		"~/keys":   "would show the agent " + w.Path("home/keys/k"),
	} {
		w.Configure(fmt.Sprintf("[profile.default]\ngateway.api.openai.key_file = \"~/keys/k\"\nborrow = [%q]\n", entry))
		w.Start("qubicle run -- true").Exits(125, "config.toml:3", "borrow", said)
	}
}

func TestBorrowingInAContainer(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	withDependencies(w)
	w.Sh("mkdir ~/cache; echo cached >~/cache/f")
	for _, flags := range []string{"--image tiny", "--image tiny --no-sandbox", "--layer container"} {
		harness.Equal(t, w.Sh(`qubicle run $1 --borrow ~/cache -- sh -ec 'pwd; cat /workspace/node_modules/p/* ~/cache/f; rm -r node_modules ~/cache/f'
			qubicle diff; cat ~/cache/f`, flags), w.Path("project")+"\none\ncached\ncached\n")
	}
}
