package vm

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/test/harness"
	"qubicle/vm-side/host/backend/microvm"
)

const emulated = "[profile.default]\nlayer = \"vm\"\nmemory = \"1GiB\"\nconnect_timeout = \"5m\"\n%s\n[profile.default.vm]\naccel = \"tcg\"\n"

// Emulation takes all of a processor, so these tests do not run beside others.

func TestARunInAVM(t *testing.T) {
	w := harness.NewWorld(t)
	w.WithKeys()
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "served") }))
	defer server.Close()
	w.Write("home/.local/bin/tool", "echo tool")
	w.Configure(fmt.Sprintf(emulated+"[profile.default.gateway]\nunlisted = \"deny\"\nallow = [%q]\n", "pids = 500", server.Listener.Addr()) +
		w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))

	p := w.Start(`qubicle run -- sh -ec 'test "$(cat /proc/sys/kernel/random/boot_id)" != $1
		id -u; sh ~/.local/bin/tool; ls -A ~/.ssh $2 2>&1 | grep -c "No such file"; grep Seccomp: /proc/self/status
		curl -sS $0; curl -so /dev/null -w "%{http_code}\n" --noproxy example.com http://example.com
		uname -r >kernel; git add kernel; git commit -qS -m signed' "$1" $(cat /proc/sys/kernel/random/boot_id) "$QREXEC_TEST_DIR"`, server.URL)
	p.Exits(0, "1 file changed", "denied  example.com:80")
	harness.Equal(t, p.Stdout.String(), fmt.Sprintf("%d\ntool\n2\nSeccomp:\t2\nserved\n403\n", os.Getuid()))
	w.Sh(`qubicle apply; test -d /lib/modules/$(cat kernel); qubicle apply --branch b; git verify-commit b`)

	columns := w.Probe(0, "--layer vm,vm-root")
	harness.Equal(t, columns["vm"].Results["share-kernel"], "blocked")
	harness.Equal(t, columns["vm-root"].Results["share-kernel"], "blocked")
}

func TestRootInAVMAndItsDeath(t *testing.T) {
	w := harness.NewWorld(t)
	w.Write("home/secret", "secret")
	w.Sh("mkdir ~/bin; echo secret | tee ~/bin/.env >~/bin/mine; chmod 700 ~/bin/mine")
	w.Configure(fmt.Sprintf(emulated, `checkpoint = "1s"`))
	p := w.Start(`exec qubicle run --no-sandbox -- sh -c 'id -u; echo x >/usr/planted && echo wrote; ls /sys/class/net; cat /etc/shadow ~/secret ~/bin/.env ~/bin/mine
		echo work >f; echo ready; read -r line; printf "\033]0;title\007" >/dev/console; exec tail /dev/zero' < <(until test -e ../go; do sleep 0.1; done; echo)`)
	p.Prints("ready")
	harness.Equal(t, p.Stdout.String(), "0\nwrote\nlo\nready\n")
	w.AwaitCheckpoint()
	all := harness.Descendants(p.Cmd.Process.Pid)
	w.Write("go", "")
	p.Exits(125, "left out as private: ~/bin/.env, ~/bin/mine", "ran out of memory", "last checkpoint")
	harness.Equal(t, strings.Contains(p.Stderr.String(), "\x1b"), false)
	harness.AllGone(t, all)
	harness.Equal(t, w.Sh("qubicle apply; cat f; test ! -e /usr/planted"), "work\n")
}

func TestAVMFromADiskImage(t *testing.T) {
	w := harness.NewWorld(t)
	w.Sh(`mkdir -p ../root/{etc,bin}; cd ../root; echo image >etc/name
		for p in /usr/bin/git /usr/bin/bwrap; do cp -L --parents $p $(ldd $p | grep -o '/[^ ]*') .; done
		cp "$(command -v busybox)" bin/cat; cp bin/cat bin/sh
		/usr/sbin/mkfs.ext4 -q -d . ~/disk 100M; sha256sum ~/disk >../sum`)
	w.Configure(fmt.Sprintf(emulated+"disk = \"~/disk\"\n", ""))
	harness.Equal(t, w.Sh(`qubicle run --no-sandbox --apply -- sh -c 'cat /etc/name >f; echo changed >/etc/name'; cat f; sha256sum --quiet -c ../sum`), "image\n")
}

func TestAContainerInAVM(t *testing.T) {
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Configure(fmt.Sprintf(emulated, ""))
	harness.Equal(t, w.Sh(`qubicle run --image tiny --apply -- sh -c 'tool >f'; cat f; qubicle run --image ~/root --no-sandbox -- sh -c 'cat /etc/name; id -u'`), "tool\ntiny\n0\n")
}

func TestLiveCommandsInAVM(t *testing.T) {
	w := harness.NewWorld(t)
	w.Configure(fmt.Sprintf(emulated, `keep = ["~/notes"]`))
	w.TourLiveCommands("")
}

func TestAVMThatDoesNotStart(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Start("bwrap --bind / / --dev /dev qubicle run --layer vm -- true").Exits(125, "KVM is not usable", `accel = "tcg"`, "no security boundary")
	w.Configure(fmt.Sprintf(emulated+"kernel = \"/etc/passwd\"\n", ""))
	w.Start("qubicle run -- true").Exits(125, "no x86 kernel")

	// With -S the machine's processors never start, however fast this one is.
	w.Write("home/bin/qemu-system-x86_64", "#!/bin/sh\nexec /usr/bin/qemu-system-x86_64 -S \"$@\"\n")
	const hangs = "chmod +x ~/bin/*; PATH=~/bin:$PATH exec qubicle run -- true"
	w.Configure(fmt.Sprintf(emulated, ""))
	p := w.Start(hangs)
	p.Descendant("qemu-system-x86_64 -S")
	all := harness.Descendants(p.Cmd.Process.Pid)
	harness.Must(t, p.Cmd.Process.Kill())
	harness.AllGone(t, all)

	w.Configure(strings.Replace(fmt.Sprintf(emulated, ""), "5m", "10s", 1))
	p = w.Start(hangs)
	harness.Eventually(t, func() bool {
		maps.Copy(all, harness.Descendants(p.Cmd.Process.Pid))
		return p.Ended()
	}, "the end of %s", p)
	p.Exits(125, "did not answer within 10s")
	harness.AllGone(t, all)
}

func BenchmarkVM(b *testing.B) {
	w := harness.NewWorld(b)
	w.Configure(fmt.Sprintf(emulated, ""))
	// The same machine and kernel, with an init that ends it at once.
	w.Sh(`mkdir ../bare; cd ../bare; echo 'int reboot(int); int main(void) { return reboot(0x01234567); }' | gcc -static -xc -o init -
		echo init | busybox cpio -o -H newc >../initramfs; cd ../project; qubicle run -- true`)
	var profile config.Profile
	profile.Memory, profile.VM = 1<<30, config.VM{Accel: config.TCG, CPUs: 2}
	args := microvm.Arguments(profile, strings.TrimSpace(w.Sh("ls -t /boot/vmlinuz-* | head -n 1")), w.Path("initramfs"))
	b.Run("emulated_beside_a_bare_boot", func(b *testing.B) {
		harness.Compare(b, 5, func() { w.Sh("qubicle run -- true") }, func() { w.Sh(`qemu-system-x86_64 "$@" 2> >(cat >/dev/null)`, args[:len(args)-4]...) })
	})
}
