package environment

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// ways are the commands that start a guest on this machine's own system.
var ways = []string{"run", "exec", "exec --session one", "run --layer container"}

func TestWhateverRunsFromPathRunsInside(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Sh(put + `cd ~; say() { put $1 "#!/bin/sh\necho ${1##*/}"; }
		say brew/Cellar/keg/1/bin/keg; mkdir brew/bin; ln -s ../Cellar/keg/1/bin/keg brew/bin
		say scripts/loose; echo secret >scripts/notes.txt; put scripts/more/inner secret; put scripts/data.json secret
		say ../apps/v1/linked; echo secret >../apps/v1/neighbour; ln -s v1 ../apps/current; mkdir bin; ln -s ~/../apps/current/linked bin
		mkdir own; cp /bin/sh own/shell; echo secret >own/notes; put scripts/interpreted "#!$HOME/own/shell\necho interpreted"
		say hidden/wrapped; put scripts/wrapper '#!/bin/sh\nexec "$HOME/hidden/wrapped" "$@"'
		put made/bin/installed '#!/bin/sh\ncat "${0%/*}/../share/installed-1/text"'; put made/share/installed-1/text installed; put made/share/other/text secret
		put made/lib/.npmrc secret; put made/etc/settings secret; ln -s made latest
		put .local/bin/history '#!/bin/sh'; put .local/share/history/all secret
		say other/bin/borrowed; put other/lib/code secret; git init -q other
		put other/lib/modules/a secret; put other/specifications/a secret; put made/lib/clients/acme/code secret; git init -q made/lib/clients/acme
		put made/include/data secret; chmod 700 made/include; say many/more/deeper; put scripts/bad$'\377' '#!/bin/sh'
		say web/node_modules/.bin/packaged; put web/node_modules/.cache/built secret
		for i in $(seq 40); do say many/tool$i; done; echo secret >many/README
		mkdir libs; echo secret >libs/notes; echo 'char *name(void) { return "compiled"; }' | gcc -shared -fPIC -Wl,-soname,libname.so.1 -o libs/libname.so.1.0 -xc -; ln -s libname.so.1.0 libs/libname.so.1
		echo 'int puts(const char *); char *name(void); int main() { puts(name()); }' | gcc -o scripts/compiled -xc - -xnone libs/libname.so.1 -Wl,-rpath,'$ORIGIN/../libs'`)
	const programs = "keg loose linked interpreted wrapper installed borrowed tool40 deeper packaged compiled"
	for _, way := range ways {
		p := w.Start(`PATH=~/brew/bin:~/scripts:~/bin:~/latest/bin:~/.local/bin:~/other/bin:~/many:~/many/more:~/web/node_modules/.bin:$PATH
			qubicle $1 -- sh -c "for name in $2; do \$name; done | xargs; grep -Rsl '^secret' ~/ ~/../apps; true"`, way, programs)
		p.Exits(0)
		harness.Equal(t, way+": "+p.Stdout.String(), way+": "+strings.Replace(programs, "wrapper", "wrapped", 1)+"\n")
	}
	w.Sh("qubicle stop one")
}

func TestAProgramThatCannotComeAlongIsExplained(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(put + `cd ~; put scripts/locked '#!/bin/sh\necho secret'; chmod 700 scripts/locked; put .secrets/bin/vault '#!/bin/sh\necho secret'; ln -s ~/.secrets/bin/vault scripts
		put tool/cli '#!/bin/sh\n. ~/tool/library'; put tool/library 'echo works'; git init -q tool; ln -s ~/tool/cli scripts
		printf 'locked vault cli:\n\t@$@\nother:\n\t@false\n' >../project/Makefile`)
	const start = `PATH=~/scripts:$PATH qubicle $1 -- make $2`
	for _, way := range ways[:2] {
		w.Start(start, way, "locked").Exits(2, "locked is on your PATH, but not in the guest", "scripts/locked is private", "read_only")
		w.Start(start, way, "vault").Exits(2, ".secrets/bin/vault is private")
		w.Start(start, way, "cli").Exits(2, "tool/cli without the rest of its checkout", "name "+w.Path("home/tool")+" in read_only")
		w.Start(`PATH=~/scripts:$PATH qubicle $1 -- cli`, way).Exits(2, "tool/cli without the rest of its checkout")
		p := w.Start(start, way, "other")
		p.Exits(2)
		harness.Equal(t, strings.Contains(p.Stderr.String(), "read_only"), false)
	}
	w.Configure("[profile.default]\nread_only = [\"~/tool\", \"~/scripts/locked\"]\n")
	harness.Equal(t, w.Sh(start, "run", "cli locked"), "works\nsecret\n")
}

// A command can leave a script in a project, whose folder the user then has on PATH elsewhere.
func TestAPlantedProgramShowsNothing(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(put + `put ~/deploy/run '#!/bin/sh\n# secret'; mkdir ../second
		qubicle exec -- sh -c 'mkdir tools; echo "#!$HOME/deploy/run" >tools/script; chmod +x tools/script'; ln -s ~/deploy/run tools/link`)
	harness.Equal(t, w.Sh(`PATH=$PWD/tools:$PATH; cd ../second; qubicle run -- sh -c 'test -e ../project/tools/script && ls -A ~/deploy 2>/dev/null || echo none'`), "none\n")
}

func TestTheUserHasAnEntryWithTheGuestsHome(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Sh(`ln -s home ../linked; mkdir ~/bin; printf '#!/bin/sh\necho tool\n' >~/bin/tool; chmod +x ~/bin/tool`)
	want := w.Sh(`id -un; echo ~; echo tool`)
	for _, way := range ways {
		harness.Equal(t, w.Sh(`HOME=$(dirname ~)/linked; qubicle $1 -- sh -c 'id -un; getent passwd $(id -u) | cut -d: -f6; $0/bin/tool; ! touch /etc/passwd 2>/dev/null' ~`, way), want)
	}
	w.Sh("qubicle stop one")
	harness.Equal(t, w.Sh(`qubicle run --image ~/root -- sh -c 'id -un; grep ":$(id -u):" /etc/passwd | head -n 1 | cut -d: -f6; echo tool'`), want)
}

func TestInheritedVariablesBringTheirFiles(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Sh(`echo 'my-term|my own, use=xterm-256color,' | tic -o ~/terminals -; cp /usr/share/zoneinfo/Asia/Tokyo ~/zone; mkdir ~/locales; cp -rL /usr/lib/locale/C.utf8 ~/locales/mine`)
	w.Env = append(w.Env, "TERM=my-term", "TERMINFO="+w.Path("home/terminals"), "TZ=:"+w.Path("home/zone"), "LOCPATH="+w.Path("home/locales"), "LANG=mine", "LC_ALL=")
	for _, way := range ways {
		harness.Equal(t, w.Sh(`qubicle $1 -- sh -c 'tput colors; date +%z; locale charmap'`, way), "256\n+0900\nUTF-8\n")
	}
	w.Sh("qubicle stop one")
	harness.Equal(t, w.Sh(`TZ=Asia/Tokyo qubicle run --image ~/root -- sh -c 'date +%z; echo $LANG $TERM; ls ~/.terminfo/m'`), "+0900\nC.UTF-8 my-term\nmy-term\n")
	w.Image("german", "", "--change=ENV LANG=de_DE.UTF-8", "--change=ENV TZ=UTC0")
	harness.Equal(t, w.Sh(`LC_ALL=C qubicle run --image german -- sh -c 'echo $LANG $TZ $LC_ALL'`), "de_DE.UTF-8 UTC0\n")
}

func TestAColdBuildGetsOneHint(t *testing.T) {
	t.Parallel()
	for _, way := range ways[:2] {
		w := harness.NewWorld(t)
		w.Sh("mkdir -p ~/.cache/go-build ~/.cache/pip")
		hints := func(flags string) string {
			return w.Sh(`qubicle $1 $2 -- sh -c 'cd; mkdir -p .cache/go-build .cache/uv .cache/pip; truncate -s 2M .cache/go-build/a .cache/uv/a' 2>&1 | grep -o 'borrow = .*]' || true`, way, flags)
		}
		if way == "run" {
			harness.Equal(t, hints("--clean")+hints("--borrow ~/.cache/go-build"), "")
		}
		harness.Equal(t, hints("")+hints(""), `borrow = ["...", "~/.cache/go-build"]`+"\n")
	}
}

func TestNpmDoesNotLookForItsOwnUpdate(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	npm, err := exec.LookPath("npm")
	harness.Must(t, err)
	// Debian's npm never looks, so the test asks for the setting and does not wait for a request.
	const setting = `PATH=$PATH:$1 qubicle run "${@:2}" -- npm config get update-notifier`
	harness.Equal(t, w.Sh(setting, filepath.Dir(npm)), "false\n")
	harness.Equal(t, w.Sh(setting, filepath.Dir(npm), "--env=npm_config_update_notifier=true"), "true\n")
}

func TestInitKnowsWhatDependenciesDownload(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(put + `echo '{"devDependencies": {"@playwright/test": "1", "cypress": "1", "mozilla": "1"}}' >package.json
		put ~/browsers/chrome '#!/bin/sh\necho chrome'; put ~/.cache/Cypress/app '#!/bin/sh\necho cypress'; put ~/.cache/puppeteer/a secret; put ~/.cache/mozilla/a secret
		mkdir node_modules; echo node_modules >.gitignore; PLAYWRIGHT_BROWSERS_PATH=~/browsers qubicle init --yes`)
	harness.Equal(t, w.Sh(`qubicle run -- sh -c '$PLAYWRIGHT_BROWSERS_PATH/chrome; ~/.cache/Cypress/app; ls ~/.cache'`), "chrome\ncypress\nCypress\n")
}

func TestYarnsPlugAndPlayFilesAreBorrowed(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(put + `printf '.pnp.*\n.yarn/*\n!.yarn/releases\n.env\n' >.gitignore; for f in .pnp.cjs .yarn/cache/a.zip .yarn/install-state.gz .yarn/releases/yarn.js .env; do put $f $f; done` + commit)
		for _, way := range ways[:2] {
			harness.Equal(t, w.Sh(`qubicle $1 -- sh -c 'cat .pnp.cjs .yarn/cache/a.zip .yarn/install-state.gz; test ! -e .env && echo changed >.pnp.cjs'; cat .pnp.cjs`, way), ".pnp.cjs\n.yarn/cache/a.zip\n.yarn/install-state.gz\n.pnp.cjs\n")
		}
	})
}
