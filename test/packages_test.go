//go:build packages

package test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/version"
)

// packageFiles gives each format's files, by package.
var packageFiles = map[string]map[string]string{
	"rpm": {
		"qubicle":       "qubicle-" + version.Version + "-1.x86_64.rpm",
		"qubicle-vault": "qubicle-vault-" + version.Version + "-1.x86_64.rpm",
		"qubicle-dom0":  "qubicle-dom0-" + version.Version + "-1.x86_64.rpm",
	},
	"deb": {
		"qubicle":       "qubicle_" + version.Version + "-1_amd64.deb",
		"qubicle-vault": "qubicle-vault_" + version.Version + "-1_amd64.deb",
	},
}

// newPackageWorld has what scripts/test-packages built in $BUILT, and the first
// build of the packages in $DIST.
func newPackageWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	built := os.Getenv("QUBICLE_BUILT")
	if built == "" {
		t.Fatal("nothing is built: run make test-packages")
	}
	w := newWorld(t)
	w.env = append(w.env, "BUILT="+built, "DIST="+built+"/first")
	return w
}

// unpack returns a root folder that holds the packages in these files.
func (w *world) unpack(root string, files ...string) string {
	w.t.Helper()
	w.sh(`set -o pipefail; mkdir -p "$1"; cd "$1"; shift
		for file; do
			case $file in
			*.rpm) rpm2cpio "$DIST/$file" | cpio --quiet -id ;;
			*.deb) dpkg-deb -x "$DIST/$file" . ;;
			esac
		done`, append([]string{w.path(root)}, files...)...)
	return w.path(root)
}

// unpackAll unpacks the templates' packages of one format, and dom0's.
func (w *world) unpackAll(format string) string {
	w.t.Helper()
	files := packageFiles[format]
	return w.unpack("root", files["qubicle"], files["qubicle-vault"], packageFiles["rpm"]["qubicle-dom0"])
}

func TestPackagesAreReproducible(t *testing.T) {
	w := newPackageWorld(t)
	var want []string
	for _, files := range packageFiles {
		want = slices.AppendSeq(want, maps.Values(files))
	}
	slices.Sort(want)
	checked := w.sh(`cd "$DIST"; sha256sum --strict -c SHA256SUMS >~/checked; LC_ALL=C sort ~/checked`)
	equal(t, checked, strings.Join(want, ": OK\n")+": OK\n")
	w.sh(`diff -r "$BUILT/first" "$BUILT/second"`)
}

// TestPackagesWork has no program, service file or policy of the checkout in
// reach but the stand-in for qrexec.
func TestPackagesWork(t *testing.T) {
	for _, form := range []string{"rpm", "deb", "make-install"} {
		t.Run(form, func(t *testing.T) {
			w := newPackageWorld(t)
			bin, etc := os.Getenv("QUBICLE_BUILT")+"/prefix/bin", os.Getenv("QUBICLE_BUILT")+"/prefix/etc"
			if packageFiles[form] != nil {
				root := w.unpackAll(form)
				bin, etc = root+"/usr/bin", root+"/etc"
			}
			w.sh(`mkdir ../xen; cp "$(command -v qrexec-client-vm)" ../xen; cp -r "$1/qubes/policy.d" $QREXEC_BED`, etc)
			w.env = append(w.env, "PATH="+bin+":"+w.path("xen")+":/usr/bin:/bin", "QREXEC_SERVICE_PATH="+etc+"/qubes-rpc")
			w.withKeys()
			n := w.withNotifier()
			w.configure(w.rule("key", "use = [\"commit\"]\naction = \"ask\""))

			for _, layer := range layers {
				p := w.start(`qubicle run --layer $1 -- sh -ec 'echo "from $0" >$0; git add $0; git commit -qS -m "Add $0"' $1`, layer)
				contains(t, n.answer("once").body, "Add "+layer)
				p.exits(0)
				contains(t, w.sh(`test ! -e $1; qubicle diff`, layer), "+from "+layer)
				equal(t, w.sh(`qubicle apply >&2; cat $1; qubicle undo >&2`, layer), "from "+layer+"\n")
				w.sh(`qubicle apply --branch $1; git verify-commit $1`, layer)
			}
			contains(t, w.sh(`HOME=$QREXEC_BED/dom0/home qubicle-dom0 log`), "approve allow", "source=agent-vault")
			contains(t, w.sh(`HOME=$QREXEC_BED/agent-gateway/home qubicle log`), "qubicle.Gateway")
		})
	}
}

func TestPackagesOfferOnlyTheirOwnServices(t *testing.T) {
	w := newPackageWorld(t)
	want := map[string]string{
		"qubicle":       "qubicle.Gateway\nqubicle.Run\n",
		"qubicle-vault": "qubicle.Sign\nqubicle.SshAgent\n",
		"qubicle-dom0":  "qubicle.Approve\n",
	}
	for _, files := range packageFiles {
		for name, file := range files {
			root := w.unpack(file, file)
			equal(t, w.sh(`ls "$1/etc/qubes-rpc"`, root), want[name])
			equal(t, w.sh(`"$1/usr/bin/$2" --version`, root, name), name+" version "+version.Version+"\n")
			w.sh(`cmp "$1/usr/bin/$2" "$BUILT/prefix/bin/$2"`, root, name)
		}
	}
}

func TestPackagesHoldWhatMakeInstalls(t *testing.T) {
	w := newPackageWorld(t)
	w.sh(`cd "$1"; rm -r srv/salt/qubicle/packages usr/lib/systemd/system/timers.target.wants`, w.unpackAll("rpm"))
	installed, err := fingerprint(filepath.Join(os.Getenv("QUBICLE_BUILT"), "staged root"), false)
	must(t, err)
	equal(t, w.fingerprint("root", false), installed)

	// Under another prefix, the units start the programs of that prefix.
	starts := w.sh(`grep -rh ^ExecStart= "$BUILT/prefix/lib/systemd"`)
	equal(t, strings.Count(starts, os.Getenv("QUBICLE_BUILT")+"/prefix/bin/qubicle"), strings.Count(starts, "\n"))
}

func TestPackagesForDom0AreOneFile(t *testing.T) {
	w := newPackageWorld(t)
	file := packageFiles["rpm"]["qubicle-dom0"]
	root := w.unpack("root", file)
	for format, files := range packageFiles {
		for _, name := range []string{"qubicle", "qubicle-vault"} {
			w.sh(`cmp "$DIST/$1" "$2"`, files[name], root+"/srv/salt/qubicle/packages/"+name+"."+format)
		}
	}
	w.sh(`cd "$1"; diff -r -x packages -x __pycache__ "$SOURCE/salt/qubicle" srv/salt/qubicle
		test -f usr/lib/systemd/system/timers.target.wants/qubicle-reap.timer
		usr/bin/qubicle-dom0 lint --policy-dir etc/qubes/policy.d`, root)
	equal(t, w.sh(`rpm -qp --requires "$DIST/$1" | grep -vE '^((rpmlib|config)\(|/bin/sh$)'`, file), "qubes-core-dom0\n")
	equal(t, w.sh(`rpm -qp --scripts --triggers --filetriggers "$DIST/$1"`, file), "")
}

func TestPackagesGoIntoDom0AndOutAgain(t *testing.T) {
	w := newPackageWorld(t)
	// With rpm itself, in a root folder of our own and with no network.
	const rpm = `rpm() { unshare --map-root-user --net rpm --root "$HOME/dom0" "$@"; }; `
	w.sh(rpm+`mkdir ~/dom0; rpm -U --nodeps "$DIST/$1"; rpm -V --nodeps qubicle-dom0`, packageFiles["rpm"]["qubicle-dom0"])
	equal(t, w.sh(rpm+`rpm -q --qf '[%{FILEFLAGS:fflags} %{BASENAMES}\n]' qubicle-dom0 | grep '\.policy$'`),
		"cn 31-qubicle-profiles.policy\nc 32-qubicle.policy\n")
	equal(t, w.sh(rpm+`rpm -e qubicle-dom0; find ~/dom0 -name '*qubicle*'`), "")
}

func TestPackagesExplainEveryCommandAndFlag(t *testing.T) {
	w := newPackageWorld(t)
	root := w.unpackAll("deb")
	w.env = append(w.env, "PATH="+root+"/usr/bin:/usr/bin:/bin", "MANPATH="+root+"/usr/share/man", "MANWIDTH=300")
	manual := func(name string) string {
		p := w.start(`man --warnings "$1"`, name)
		p.exits(0)
		equal(t, p.stderr.String(), "")
		return strings.Join(strings.Fields(p.stdout.String()), " ")
	}
	flags := regexp.MustCompile(`--[a-z][a-z-]+`)

	// Completion knows the commands by another way than the page's generator does.
	page := manual("qubicle")
	commands := strings.Fields(w.sh(`qubicle __complete '' | grep -vE '^(:|help|completion)' | cut -f1`))
	contains(t, strings.Join(commands, " "), "apply", "run")
	for _, command := range commands {
		help := w.sh(`qubicle $1 --help | sed '/-h, --help/d'`, command)
		summary, _, _ := strings.Cut(help, "\n")
		contains(t, page, "qubicle "+command+" "+strings.Join(strings.Fields(summary), " "))
		contains(t, page, flags.FindAllString(help, -1)...)
	}
	for _, program := range strings.Fields(w.sh(`ls "$1/usr/bin"`, root)) {
		contains(t, manual(program), "Qubicle "+version.Version)
	}

	for _, name := range []string{"qubicle-vault", "qubicle-dom0"} {
		contains(t, manual(name), strings.Join(strings.Fields(w.sh(`$1 --help | sed 1d`, name)), " "))
		contains(t, w.sh(`. "$1/usr/share/bash-completion/completions/$2"; complete -p $2`, root, name), "log", "serve")
	}
	contains(t, w.sh(`. "$1/usr/share/bash-completion/completions/qubicle"; complete -p qubicle`, root), "__start_qubicle")
}

func TestPackagesPassRpmlint(t *testing.T) {
	w := newPackageWorld(t)
	contains(t, w.sh(`rpmlint --strict --config "$SOURCE/rpm/rpmlint.toml" "$DIST"/*.rpm`), "3 packages and 0 specfiles checked; 0 errors, 0 warnings")
}

func TestPackagesPassLintian(t *testing.T) {
	newPackageWorld(t).sh(`lintian --fail-on error,warning "$DIST"/*.deb`)
}
