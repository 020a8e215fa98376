//go:build packages

package packaging

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/version"
	"qubicle/test/harness"
)

// packageFiles gives each format's files, by package.
var packageFiles = map[string]map[string]string{
	"rpm": {
		"qubicle":         "qubicle-" + version.Version + "-1.x86_64.rpm",
		"qubicle-gateway": "qubicle-gateway-" + version.Version + "-1.x86_64.rpm",
		"qubicle-vault":   "qubicle-vault-" + version.Version + "-1.x86_64.rpm",
		"qubicle-dom0":    "qubicle-dom0-" + version.Version + "-1.x86_64.rpm",
	},
	"deb": {
		"qubicle":         "qubicle_" + version.Version + "-1_amd64.deb",
		"qubicle-gateway": "qubicle-gateway_" + version.Version + "-1_amd64.deb",
		"qubicle-vault":   "qubicle-vault_" + version.Version + "-1_amd64.deb",
	},
}

// newPackageWorld has what scripts/test-packages built in $BUILT, and the first
// build of the packages in $DIST.
func newPackageWorld(t *testing.T) *harness.World {
	t.Helper()
	t.Parallel()
	built := os.Getenv("QUBICLE_BUILT")
	if built == "" {
		t.Fatal("nothing is built: run make test-packages")
	}
	w := harness.NewWorld(t)
	w.Env = append(w.Env, "BUILT="+built, "DIST="+built+"/first")
	return w
}

// unpack returns a root folder that holds the packages in these files.
func unpack(w *harness.World, root string, files ...string) string {
	w.T.Helper()
	w.Sh(`set -o pipefail; mkdir -p "$1"; cd "$1"; shift
		for file; do
			case $file in
			*.rpm) rpm2cpio "$DIST/$file" | cpio --quiet -id ;;
			*.deb) dpkg-deb -x "$DIST/$file" . ;;
			esac
		done`, append([]string{w.Path(root)}, files...)...)
	return w.Path(root)
}

// unpackAll unpacks the templates' packages of one format, and dom0's.
func unpackAll(w *harness.World, format string) string {
	w.T.Helper()
	files := packageFiles[format]
	return unpack(w, "root", files["qubicle"], files["qubicle-gateway"], files["qubicle-vault"], packageFiles["rpm"]["qubicle-dom0"])
}

func TestPackagesAreReproducible(t *testing.T) {
	w := newPackageWorld(t)
	var want []string
	for _, files := range packageFiles {
		want = slices.AppendSeq(want, maps.Values(files))
	}
	slices.Sort(want)
	checked := w.Sh(`cd "$DIST"; sha256sum --strict -c SHA256SUMS >~/checked; LC_ALL=C sort ~/checked`)
	harness.Equal(t, checked, strings.Join(want, ": OK\n")+": OK\n")
	w.Sh(`diff -r "$BUILT/first" "$BUILT/second"`)
}

// TestPackagesWork has no program, service file or policy of the checkout in
// reach but the stand-in for qrexec.
func TestPackagesWork(t *testing.T) {
	for _, form := range []string{"rpm", "deb", "make-install"} {
		t.Run(form, func(t *testing.T) {
			w := newPackageWorld(t)
			bin, etc := os.Getenv("QUBICLE_BUILT")+"/prefix/bin", os.Getenv("QUBICLE_BUILT")+"/prefix/etc"
			if packageFiles[form] != nil {
				root := unpackAll(w, form)
				bin, etc = root+"/usr/bin", root+"/etc"
			}
			w.Sh(`mkdir ../xen; cp "$(command -v qrexec-client-vm)" ../xen; cp -r "$1/qubes/policy.d" $QREXEC_TEST_DIR`, etc)
			w.Env = append(w.Env, "PATH="+bin+":"+w.Path("xen")+":/usr/bin:/bin", "QREXEC_SERVICE_PATH="+etc+"/qubes-rpc")
			w.WithKeys()
			n := w.WithNotifier()
			w.Configure(w.VaultRule("key", "use = [\"commit\"]\naction = \"ask\""))

			for _, layer := range harness.Layers {
				p := w.Start(`qubicle run --layer $1 -- sh -ec 'echo "from $0" >$0; git add $0; git commit -qS -m "Add $0"' $1`, layer)
				harness.Contains(t, n.Answer("once").Body, "Add "+layer)
				p.Exits(0)
				harness.Contains(t, w.Sh(`test ! -e $1; qubicle diff`, layer), "+from "+layer)
				harness.Equal(t, w.Sh(`qubicle apply >&2; cat $1; qubicle undo >&2`, layer), "from "+layer+"\n")
				w.Sh(`qubicle apply --branch $1; git verify-commit $1`, layer)
			}
			harness.Contains(t, w.Sh(`HOME=$QREXEC_TEST_DIR/dom0/home qubicle-dom0 log`), "approve allow", "source=agent-vault")
			harness.Contains(t, w.Sh(`HOME=$QREXEC_TEST_DIR/agent-gateway/home qubicle-gateway log`), "qubicle.Gateway")
		})
	}
}

func TestPackagesOfferOnlyTheirOwnServices(t *testing.T) {
	w := newPackageWorld(t)
	want := map[string]string{
		"qubicle":         "qubicle.Run\n",
		"qubicle-gateway": "qubicle.Gateway\n",
		"qubicle-vault":   "qubicle.Sign\nqubicle.SshAgent\n",
		"qubicle-dom0":    "qubicle.Approve\n",
	}
	for _, files := range packageFiles {
		for name, file := range files {
			root := unpack(w, file, file)
			harness.Equal(t, w.Sh(`ls "$1/etc/qubes-rpc"`, root), want[name])
			harness.Equal(t, w.Sh(`"$1/usr/bin/$2" --version`, root, name), name+" version "+version.Version+"\n")
			w.Sh(`cmp "$1/usr/bin/$2" "$BUILT/prefix/bin/$2"`, root, name)
		}
	}
}

func TestPackagesHoldWhatMakeInstalls(t *testing.T) {
	w := newPackageWorld(t)
	w.Sh(`cd "$1"; rm -r srv/salt/qubicle/packages usr/lib/systemd/system/timers.target.wants`, unpackAll(w, "rpm"))
	installed, err := harness.Fingerprint(filepath.Join(os.Getenv("QUBICLE_BUILT"), "staged root"), false)
	harness.Must(t, err)
	harness.Equal(t, w.Fingerprint("root", false), installed)

	// Under another prefix, the units start the programs of that prefix.
	starts := w.Sh(`grep -rh ^ExecStart= "$BUILT/prefix/lib/systemd"`)
	harness.Equal(t, strings.Count(starts, os.Getenv("QUBICLE_BUILT")+"/prefix/bin/qubicle"), strings.Count(starts, "\n"))
}

func TestPackagesForDom0AreOneFile(t *testing.T) {
	w := newPackageWorld(t)
	file := packageFiles["rpm"]["qubicle-dom0"]
	root := unpack(w, "root", file)
	for format, files := range packageFiles {
		for _, name := range []string{"qubicle", "qubicle-gateway", "qubicle-vault"} {
			w.Sh(`cmp "$DIST/$1" "$2"`, files[name], root+"/srv/salt/qubicle/packages/"+name+"."+format)
		}
	}
	w.Sh(`cd "$1"; diff -r -x packages -x __pycache__ "$SOURCE/salt/qubicle" srv/salt/qubicle
		test -f usr/lib/systemd/system/timers.target.wants/qubicle-reap.timer
		usr/bin/qubicle-dom0 lint --policy-dir etc/qubes/policy.d`, root)
	harness.Equal(t, w.Sh(`rpm -qp --requires "$DIST/$1" | grep -vE '^((rpmlib|config)\(|/bin/sh$)'`, file), "(zenity or kdialog)\nqubes-core-dom0\n")
	harness.Equal(t, w.Sh(`rpm -qp --scripts --triggers --filetriggers "$DIST/$1"`, file), "")
}

func TestPackagesGoIntoDom0AndOutAgain(t *testing.T) {
	w := newPackageWorld(t)
	// With rpm itself, in a root folder of our own and with no network.
	const rpm = `rpm() { unshare --map-root-user --net rpm --root "$HOME/dom0" "$@"; }; `
	w.Sh(rpm+`mkdir ~/dom0; rpm -U --nodeps "$DIST/$1"; rpm -V --nodeps qubicle-dom0`, packageFiles["rpm"]["qubicle-dom0"])
	harness.Equal(t, w.Sh(rpm+`rpm -q --qf '[%{FILEFLAGS:fflags} %{BASENAMES}\n]' qubicle-dom0 | grep '\.policy$'`),
		"cn 31-qubicle-profiles.policy\nc 32-qubicle.policy\n")
	harness.Equal(t, w.Sh(rpm+`rpm -e qubicle-dom0; find ~/dom0 -name '*qubicle*'`), "")
}

// Before 0.3.0 the gateway's service file was a conffile of qubicle, and dpkg leaves such a file behind.
func TestPackagesTakeOverTheGatewaysService(t *testing.T) {
	w := newPackageWorld(t)
	w.Write("old/DEBIAN/control", "Package: qubicle\nVersion: 0.1.0-1\nArchitecture: amd64\nMaintainer: x\nDescription: x\n")
	w.Write("old/DEBIAN/conffiles", "/etc/qubes-rpc/qubicle.Gateway\n")
	w.Write("old/etc/qubes-rpc/qubicle.Gateway", "#!/bin/sh\nexec qubicle serve qubicle.Gateway\n")
	files := packageFiles["deb"]
	w.Sh(`cd ..; chmod -R 755 old; dpkg-deb --root-owner-group -b old old.deb; mkdir -p root/var/lib/dpkg
		for file in old.deb "$DIST/$1" "$DIST/$2"; do
			PATH=$PATH:/usr/sbin unshare --map-root-user dpkg --root root --log /dev/null --force-depends -i "$file" </dev/null
		done
		cmp root/etc/qubes-rpc/qubicle.Gateway "$SOURCE/qrexec-services/qubes-rpc/qubicle.Gateway"; test -x root/etc/qubes-rpc/qubicle.Gateway`,
		files["qubicle"], files["qubicle-gateway"])
}

func TestPackagesExplainEveryCommandAndFlag(t *testing.T) {
	w := newPackageWorld(t)
	root := unpackAll(w, "deb")
	w.Env = append(w.Env, "PATH="+root+"/usr/bin:/usr/bin:/bin", "MANPATH="+root+"/usr/share/man", "MANWIDTH=300")
	manual := func(name string) string {
		p := w.Start(`man --warnings "$1"`, name)
		p.Exits(0)
		harness.Equal(t, p.Stderr.String(), "")
		return strings.Join(strings.Fields(p.Stdout.String()), " ")
	}
	flags := regexp.MustCompile(`--[a-z][a-z-]+`)

	// Completion knows the commands by another way than the page's generator does.
	page := manual("qubicle")
	commands := strings.Fields(w.Sh(`qubicle __complete '' | grep -vE '^(:|help|completion)' | cut -f1`))
	harness.Contains(t, strings.Join(commands, " "), "apply", "run")
	for _, command := range commands {
		help := w.Sh(`qubicle $1 --help | sed '/-h, --help/d'`, command)
		summary, _, _ := strings.Cut(help, "\n")
		harness.Contains(t, page, "qubicle "+command+" "+strings.Join(strings.Fields(summary), " "))
		harness.Contains(t, page, flags.FindAllString(help, -1)...)
	}
	for _, program := range strings.Fields(w.Sh(`ls "$1/usr/bin"`, root)) {
		harness.Contains(t, manual(program), "Qubicle "+version.Version)
	}

	for _, name := range []string{"qubicle-gateway", "qubicle-vault", "qubicle-dom0"} {
		harness.Contains(t, manual(name), strings.Join(strings.Fields(w.Sh(`$1 --help | sed 1d`, name)), " "))
		harness.Contains(t, w.Sh(`. "$1/usr/share/bash-completion/completions/$2"; complete -p $2`, root, name), "log", "serve")
	}
	harness.Contains(t, w.Sh(`. "$1/usr/share/bash-completion/completions/qubicle"; complete -p qubicle`, root), "__start_qubicle")
}

func TestPackagesPassRpmlint(t *testing.T) {
	w := newPackageWorld(t)
	harness.Contains(t, w.Sh(`rpmlint --strict --config "$SOURCE/rpm/rpmlint.toml" "$DIST"/*.rpm`), "4 packages and 0 specfiles checked; 0 errors, 0 warnings")
}

func TestPackagesPassLintian(t *testing.T) {
	newPackageWorld(t).Sh(`lintian --fail-on error,warning "$DIST"/*.deb`)
}
