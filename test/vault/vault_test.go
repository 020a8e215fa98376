package vault

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/fsutil"
	"qubicle/test/harness"
)

// withSSHServer starts sshd on loopback, with the repository ../remote.git, and
// enters its key in known_hosts, hashed.
func withSSHServer(w *harness.World) (port string) {
	port = harness.FreePort(w.T)
	name := "host-" + port
	w.Sh(`ssh-keygen -q -t ed25519 -N '' -f ../$1; git init -q --bare ../remote.git
		echo "[127.0.0.1]:$2 $(cat ../$1.pub)" >>~/.ssh/known_hosts; ssh-keygen -q -H -f ~/.ssh/known_hosts 2>/dev/null`, name, port)
	server := w.Daemon(`exec /usr/sbin/sshd -De -f /dev/null -h "$PWD/../$1" -o ListenAddress=127.0.0.1:$2 -o PidFile=none -o UsePAM=no \
		-o StrictModes=no -o AuthorizedKeysFile=$HOME/.ssh/key.pub -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no`, name, port)
	harness.Eventually(w.T, func() bool { return strings.Contains(server.Stderr.String(), "listening") }, "sshd: %s", server)
	return port
}

func TestSigningInARun(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		n := w.WithNotifier()
		w.Configure(w.VaultRule("key", "use = [\"commit\", \"tag\"]\naction = \"ask\""))

		// One prompt for seventy commits; a tag is another use.
		p := w.Start(`qubicle run $L -- sh -ec 'ssh-add -l; for i in $(seq 70); do git commit -qS --allow-empty -m "Step $i"; done
			git tag -s -m "Release" v1; git verify-commit HEAD'`)
		shown := n.Answer("run")
		harness.Contains(t, shown.Summary, "Sign a commit for")
		harness.Contains(t, shown.Body, "tree: 4b825dc6", "not verified:\n  author: “Tester &lt;tester@example.com&gt;”\n  subject: “Step 1”")
		harness.Contains(t, n.Answer("once").Body, "tag: “v1”")
		p.Exits(0)
		harness.Equal(t, strings.Count(p.Stdout.String(), "SHA256:"), 1)
		w.Sh("qubicle apply --branch b; git verify-commit b b~69; git verify-tag v1")

		// The grant ended with the run, and blind signatures are off.
		p = w.Start(`qubicle run $L -- git commit -qS --allow-empty -m again`)
		n.Answer("deny")
		p.Exits(128, "the person said no")
		w.Start(`qubicle run $L -- git -c gpg.ssh.program=ssh-keygen commit -qS --allow-empty -m blind`).Exits(128, `no rule allows the use "git-blind"`)

		// Git gets a key that may sign commits, whatever comes before it.
		w.Configure(w.VaultRule("other", "use = [\"commit\"]\naction = \"deny\"") + w.VaultRule("other", "use = [\"commit\", \"tag\"]\naction = \"allow\"") +
			w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
		w.Sh(`qubicle run $L -- git commit -qS --allow-empty -m second; qubicle apply --branch c; git verify-commit c`)

		w.Configure(w.VaultRule("other", "use = [\"commit\"]\naction = \"allow\""))
		w.Start(`ssh-add -qd ~/.ssh/other; qubicle run $L -- true`).Exits(0, "none of the keys that its rules name", "ssh-add")

		w.Configure(w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
		w.Sh("chmod 400 ~/.local/state/qubicle/audit.log")
		w.Start(`qubicle run $L -- git commit -qS --allow-empty -m unlogged`).Exits(128, "cannot write the audit log")
	})
}

func TestOpenPGP(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		t.Cleanup(func() { w.Sh("gpgconf --kill all") })
		spaced := w.Sh(`gpg -q --batch --passphrase '' --quick-gen-key 'Tester <tester@example.com>' ed25519 sign 2>/dev/null; gpg --fingerprint | grep '^   '`)
		w.Configure(fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\nuse = [\"commit\"]\naction = \"allow\"\n", strings.TrimSpace(spaced)))
		w.Sh(`qubicle run $L -- git commit -qS --allow-empty -m signed; qubicle apply --branch b; git verify-commit b`)
		w.Start(`qubicle run $L -- git tag -s -m v v1`).Exits(128, `no rule allows the use "tag"`)

		// Outside a run, the key is found by the committer's address, and verifying goes to gpg.
		harness.Contains(t, w.Sh(`ln -s "$(command -v qubicle)" ../qubicle-gpg; git config gpg.program "$PWD/../qubicle-gpg"
			git commit -qS --allow-empty -m outside; git log -1 --show-signature`), "Good signature")
	})
}

func TestLogins(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		n := w.WithNotifier()
		known, other := withSSHServer(w), withSSHServer(w)
		w.Write("qubes/agent-gateway/env", "HOME="+w.Path("home")+"\n")
		w.Configure(fmt.Sprintf("[profile.default.gateway]\nallow = [\"127.0.0.1:%s\", \"127.0.0.1:%s\"]\n", known, other) +
			w.VaultRule("key", "use = [\"login\"]\nhost = [\"127.0.0.1:"+known+"\"]\naction = \"ask\""))

		p := w.Start(`qubicle run $L -- git push -q "ssh://127.0.0.1:$1$PWD/../remote.git" main`, known)
		harness.Contains(t, n.Answer("once").Body, "host: [127.0.0.1]:"+known, "user: “"+os.Getenv("USER"), "cannot tell the repository")
		p.Exits(0)
		harness.Equal(t, w.Sh("git -C ../remote.git log --format=%s main"), "first\n")

		// Through the ProxyCommand, three at once, each with its own answer.
		p = w.Start(`qubicle run $L -- sh -c 'for i in 1 2 3; do ssh -n -p $0 -o "ProxyCommand=$(ssh -G example.com | sed -n "s/^proxycommand //p")" 127.0.0.1 echo in & done; wait' $1`, known)
		for range 3 {
			n.Answer("once")
		}
		p.Exits(0)
		harness.Equal(t, p.Stdout.String(), "in\nin\nin\n")
		// A login that is given up takes its prompt with it.
		p = w.Start(`exec qubicle run $L -- sh -c 'ssh -n -p $0 127.0.0.1 true & read -r line; kill $!; sleep 600' $1 < <(until test -e ../go; do sleep 0.1; done; echo)`, known)
		n.Next()
		w.Write("go", "")
		harness.Eventually(t, func() bool { return strings.Contains(w.Sh("qubicle log"), "sign deny") }, "the withdrawal")
		harness.Equal(t, strings.Contains(w.Sh("qubicle log"), "nobody answered"), false)
		harness.Must(t, p.Cmd.Process.Signal(os.Interrupt))
		p.Exits(130)

		w.Start(`qubicle run $L -- ssh -p $1 127.0.0.1 true`, other).Exits(255, "no rule allows a login")
	})
}

func TestTheAgentInAnotherQube(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithKeys()
	w.Sh(`cd ~/.ssh; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; ssh-keygen -q -t ecdsa -N '' -f ecdsa; ssh-keygen -q -s other -I me -n me ecdsa.pub; ssh-add -q rsa ecdsa`)
	const all = "use = [\"file\", \"commit\"]\naction = \"allow\""
	w.Configure("[profile.default]\nlayer = \"qubes\"\n" + w.VaultRule("key", all) + w.VaultRule("rsa", all) + w.VaultRule("ecdsa", all) + w.VaultRule("other", "use = [\"file\"]\naction = \"deny\""))
	w.Daemon("exec qubicle ssh-agent").Prints("SSH_AUTH_SOCK=")
	w.Daemon(`exec socat UNIX-LISTEN:../old,fork 'EXEC:qrexec-client-vm agent-vault qubicle.SshAgent+default'`)
	harness.Eventually(t, func() bool { _, err := os.Stat(w.Path("old")); return err == nil }, "socat")

	w.Write("home/askpass", "#!/bin/sh\necho password\n")
	before := w.Sh("chmod +x ~/askpass; ssh-add -L")
	for _, socket := range []string{"run/qubicle/agent.sock", "old"} {
		harness.Equal(t, w.Sh(`export SSH_AUTH_SOCK=$1; mkdir -p ../public; cp ~/.ssh/*.pub ../public
			for k in key rsa ecdsa ecdsa-cert; do echo data | ssh-keygen -q -Y sign -n file -f ../public/$k.pub >../sig
				echo data | ssh-keygen -q -Y check-novalidate -n file -s ../sig; done
			echo data | fails 255 'No private key found' ssh-keygen -q -Y sign -n file -f ../public/other.pub
			fails 1 'Failed to remove all identities' ssh-add -D
			fails 1 'Could not remove identity .*: agent refused operation' ssh-add -d ~/.ssh/key
			fails 1 'Could not add identity .*: agent refused operation' ssh-add ~/.ssh/other
			SSH_ASKPASS=~/askpass SSH_ASKPASS_REQUIRE=force fails 1 'Failed to lock agent: agent refused operation' ssh-add -x
			ssh-add -l | wc -l`, w.Path(socket)), "4\n")
	}
	harness.Equal(t, w.Sh("ssh-add -L"), before)
	w.Sh(`ln -s "$(command -v qubicle)" ../qubicle-ssh-keygen; git config gpg.format ssh; git config gpg.ssh.program "$PWD/../qubicle-ssh-keygen"
		echo "* $(cat ~/.ssh/rsa.pub)" >>~/.ssh/signers
		for k in key rsa; do git -c user.signingKey=../public/$k.pub commit -qS --allow-empty -m $k; git verify-commit HEAD; done`)
}

func TestTheVaultsOwnLimits(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithKeys()
	rule := w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\"")
	const raw = `exec qrexec-client-vm agent-vault qubicle.SshAgent+default < <(printf '\0\0\0\1\13'; exec sleep 100 2>&-)`

	w.Configure("[profile.default.vault]\nmax_calls = 1\n" + rule)
	first := w.Daemon(raw)
	first.Prints("ssh-ed25519")
	w.Start(raw).Exits(126, "already has 1 calls")
	harness.Must(t, first.Cmd.Process.Kill())

	w.Configure("[profile.default.vault]\nmax_call = \"1s\"\n" + rule)
	w.Start(raw).Exits(125, "max_call")
	w.Configure("[profile.default.vault]\nmax_call = \"3s\"\n" + rule)
	for _, layer := range harness.Layers { // a run calls again
		w.Start("qubicle run --layer $1 -- sh -c 'sleep 4; ssh-add -l && git commit -qS --allow-empty -m late'", layer).Exits(0, "1 commit")
	}

	w.Daemon("exec socat UNIX-LISTEN:../stuck,fork EXEC:'sleep 600'")
	harness.Eventually(t, func() bool { return fsutil.Exists(w.Path("stuck")) }, "socat")
	w.Configure(fmt.Sprintf("[profile.default.vault]\nagent = %q\n", w.Path("stuck")) + rule)
	w.Start("qubicle exec -- true").Exits(0, "no keys for this run: the vault's ssh-agent or gpg did not list its keys")

	w.Configure(rule)
	w.Sh("rm $QREXEC_TEST_DIR/agent-vault/rpc/*")
	p := w.Start("qubicle run --layer qubes -- sh -c 'echo ${SSH_AUTH_SOCK-none}'")
	p.Exits(0, "no keys for this run: the vault has a network device")
	harness.Equal(t, p.Stdout.String(), "none\n")
	w.Configure("[profile.default.vault]\nallow_network = true\n" + rule)
	w.Sh("qubicle run --layer qubes -- ssh-add -l")
}

func BenchmarkSignature(b *testing.B) {
	w := harness.NewWorld(b)
	w.WithKeys()
	w.Configure(w.VaultRule("key", "use = [\"file\"]\naction = \"allow\""))
	w.Sh("cp ~/.ssh/key.pub ..")
	signer := func(socket string) func() {
		through := *w
		through.Env = append(slices.Clip(w.Env), "SSH_AUTH_SOCK="+w.Path(socket))
		return through.DirectCommand("ssh-keygen", "-q", "-Y", "sign", "-n", "file", "-f", "../key.pub")
	}
	for _, layer := range harness.Layers {
		w.Daemon("exec qubicle ssh-agent --layer $1 --socket ../$1.sock", layer).Prints("SSH_AUTH_SOCK=")
		b.Run(layer+"_beside_ssh-agent", func(b *testing.B) { harness.Compare(b, 301, signer(layer+".sock"), signer("agent")) })
	}
}
