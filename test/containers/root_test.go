package containers

import (
	"fmt"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestRootInstallsPackagesAndTheSetupKeepsThem(t *testing.T) {
	w := newWorld(t)
	var requests harness.Buffer
	source, address := w.AptRepository(&requests)
	w.Image("apt", `add /usr/bin/{apt-get,dpkg,dpkg-deb,dpkg-split,tar,diff} /usr/lib/apt/methods/{http,store,copy,gpgv}; cp -rL --parents /usr/share/dpkg/*table .
		mkdir -p etc/apt/{apt.conf,preferences,sources.list}.d var/{log/apt,cache/apt/archives/partial} var/lib/{apt/lists/partial,dpkg/{info,updates}}
		touch var/lib/dpkg/status; ln -s true bin/ldconfig; echo '`+source+`' >etc/apt/sources.list`)
	const install = "apt-get -qq update && apt-get -qq install qubicle-hello"
	w.ConfigureGateway(fmt.Sprintf(`unlisted = "deny"
		allow = [%q]
		[profile.default]
		image = "apt"
		setup = ["sh", "-c", %q]
		setup_inputs = ["packages.txt"]`, address, install))
	w.Start("qubicle run -- true").Exits(125, "setup failed", "Read-only file system")
	for _, layer := range []string{"container", "qubes"} {
		const look = `qubicle run --layer $1 --no-sandbox -- sh -c 'hello; stat -c "%u %a" /var/hello; ls -A ~ /etc | grep -cE "^name|system"; grep ^Status /var/lib/dpkg/status'`
		const want = "hello\n77 700\n0\nStatus: install ok installed\n"
		harness.Equal(t, w.Sh(look, layer), want)
		asked := requests.String()
		harness.Contains(t, asked, "hello.deb")
		harness.Equal(t, w.Sh(look, layer), want)
		harness.Equal(t, requests.String(), asked)
	}
	nothingIsLeft(w)
}

func TestRootsFilesAreTheUsersAndRootStaysInside(t *testing.T) {
	w := newWorld(t)
	const hide = "mkdir -p d ~/d /tmp/d; echo work >d/f; touch ~/d/f /tmp/d/f; chown -R 55:55 . ~/d /tmp/d; chmod 700 . d ~/d /tmp/d; chmod 600 d/f"
	harness.Equal(t, w.Sh(`qubicle run --image tiny --no-sandbox --apply -- sh -ec "$1"; cat d/f; find . ! -user "$USER"`, hide), "work\n")
	nothingIsLeft(w)

	w.Write("home/shown/file", "mine")
	w.Configure("[profile.default]\nread_only = [\"~/shown\"]\n")
	for attempt, refusal := range map[string]string{
		"mount -o remount,bind,rw ~/shown":              "permission denied",
		"unshare -Urm mount -o remount,bind,rw ~/shown": "permission denied",
		"echo x >/.qubicle/qubicle-guest":               "Read-only file system",
		"cat /proc/1/environ":                           "Permission denied",
		"mknod /tmp/disk b 8 0":                         "Operation not permitted",
		"ip link add dummy0 type dummy":                 "Operation not permitted",
		"wget -Y off -O- http://example.com":            "403 Forbidden",
	} {
		w.Start(`qubicle run --image tiny --no-sandbox -- sh -c "$1 || exit 9"`, attempt).Exits(9, refusal)
	}

	// The engine makes only the top of a mount read-only.
	w.Start(`mkdir ~/shown/inner; podman unshare mount -t tmpfs inner ~/shown/inner; qubicle run --image tiny --no-sandbox -- touch ~/shown/inner/f`).Exits(1, "Read-only file system")
	w.Sh("podman unshare umount ~/shown/inner")

	// Init gives the files back if the guest is killed. If Init is killed too, Podman removes them.
	for _, initToo := range []bool{false, true} {
		p := w.Start(`exec qubicle run --image tiny --no-sandbox -- sh -ec "$1; echo ready; sleep 600"`, hide)
		p.Prints("ready")
		guest := p.Descendant("serve qubicle.Run")
		if initToo {
			harness.Must(t, syscall.Kill(guest, syscall.SIGSTOP))
			w.Sh("podman kill --latest")
		}
		harness.Must(t, syscall.Kill(guest, syscall.SIGKILL))
		p.Exits(125, "the guest died")
		w.Sh("qubicle run -- true")
		nothingIsLeft(w)
	}
}

func TestTheAgentComesAlong(t *testing.T) {
	w := newWorld(t)
	w.Image("glibc", "add /usr/bin/env; cp -L --parents $(ldd $(command -v node) | grep -o '/[^ ]*') .; test ! -d /usr/share/nodejs || cp -rL --parents /usr/share/nodejs .")
	w.Image("own", `printf '#!/bin/sh\necho own\n' >bin/claude; chmod +x bin/claude`)
	w.Image("old", "add /usr/bin/env")
	w.Write("home/.npm-global/lib/node_modules/agent/words.js", `module.exports = "brought"`)
	w.Write("home/.npm-global/lib/node_modules/agent/cli.js", "#!/usr/bin/env node\nconsole.log(require('./words.js'))")
	w.Sh("cd ~/.npm-global; mkdir bin; chmod +x lib/*/*/cli.js; ln -s ../lib/node_modules/agent/cli.js bin/claude; echo token >npmrc")
	const run = `PATH=~/.npm-global/bin:$PATH; qubicle run `
	harness.Equal(t, w.Sh(run+"--image glibc -- claude; qubicle run --image glibc --no-sandbox -- $(command -v claude); qubicle run --image own -- claude"), "brought\nbrought\nown\n")
	harness.Equal(t, w.Sh(run+`--image glibc --agent claude -- sh -c 'claude; ls ~/.npm-global; touch ~/.npm-global/lib/node_modules/x 2>&1 | grep -c Read-only'`), "brought\nbin\nlib\n1\n")
	w.Start(run+"--image tiny -- claude").Exits(127, "claude is not in the image", "node needs the loader /lib", "install it in the image")
	w.Start(run+"--image old -- claude").Exits(127, "claude is not in the image", "cannot open shared object file")
}

func TestLimitsAreEnforcedOrRefused(t *testing.T) {
	w := newWorld(t)
	w.Configure("[profile.default]\ncpus = 0.25\n")
	for _, flags := range []string{"", "--image tiny"} {
		p := w.Start("exec qubicle run " + flags + " -- sh -c 'echo ready; sleep 601'")
		p.Prints("ready")
		harness.Equal(t, cpuQuota(w, "sleep 601"), "25000\n")
		harness.Must(t, p.Cmd.Process.Signal(syscall.SIGTERM))
		p.Exits(143)
	}

	w.Configure("[profile.default]\ndisk = \"50MiB\"\n")
	w.Start("qubicle run -- true").Exits(125, "nothing here can enforce disk", "--layer vm")
	w.Start("qubicle run --image tiny --no-sandbox -- true").Exits(125, "disk cannot limit what a container writes")
	w.Start("qubicle exec -- true").Exits(125, "exec cannot enforce disk")
	w.Start(`mkdir ../small; TMPDIR=$PWD/../small bwrap --dev-bind / / --size 50000000 --tmpfs "$(realpath ../small)" qubicle run -- sh -c 'head -c 60M /dev/zero >/tmp/big'`).
		Exits(1, "No space left on device")
}

// cpuQuota returns the quota in the cgroup of the world's process with this command line.
func cpuQuota(w *harness.World, command string) string {
	return w.Sh(`cd /sys/fs/cgroup; table=/proc/$(pgrep -nfx "$1")/cgroup
		if test -e cgroup.controllers; then cut -d' ' -f1 ".$(cut -d: -f3 $table)/cpu.max"; else cat "cpu$(grep -E '[:,]cpu[:,]' $table | cut -d: -f3)/cpu.cfs_quota_us"; fi`, command)
}
