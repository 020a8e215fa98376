package test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/fsutil"
)

// withKeys starts the user's real agent, with the keys ~/.ssh/{key,other}. The
// vault qube shares that home, and has no network device.
func (w *world) withKeys() {
	w.env = append(w.env, "SSH_AUTH_SOCK="+w.path("agent"))
	w.daemon("exec ssh-agent -D -a $SSH_AUTH_SOCK").prints("SSH_AUTH_SOCK")
	w.sh(`mkdir -p ~/.ssh; for k in key other; do ssh-keygen -q -t ed25519 -N '' -C $k -f ~/.ssh/$k; ssh-add -q ~/.ssh/$k; done
		echo "* $(cat ~/.ssh/key.pub)" >~/.ssh/signers; git config --global gpg.ssh.allowedSignersFile ~/.ssh/signers
		git init -q; git commit -q --allow-empty -m first
		mkdir -p $QREXEC_BED/agent-vault/rpc; cd $QREXEC_BED/agent-vault
		printf 'HOME=%s\nSSH_AUTH_SOCK=%s\n' ~ $SSH_AUTH_SOCK >env
		for s in qubicle.Sign qubicle.SshAgent; do
			printf '#!/bin/sh\nexec bwrap --dev-bind / / --unshare-net %s/%s\n' $QREXEC_SERVICE_PATH $s >rpc/$s; chmod +x rpc/$s
		done`)
}

func (w *world) rule(key, rest string) string {
	return fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\n%s\n", strings.Fields(w.sh(`ssh-keygen -lf ~/.ssh/"$1".pub`, key))[1], rest)
}

func freePort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

// withSSHServer starts sshd on loopback, with the repository ../remote.git, and
// enters its key in known_hosts, hashed.
func (w *world) withSSHServer() (port string) {
	port = freePort(w.t)
	name := "host-" + port
	w.sh(`ssh-keygen -q -t ed25519 -N '' -f ../$1; git init -q --bare ../remote.git
		echo "[127.0.0.1]:$2 $(cat ../$1.pub)" >>~/.ssh/known_hosts; ssh-keygen -q -H -f ~/.ssh/known_hosts 2>/dev/null`, name, port)
	server := w.daemon(`exec /usr/sbin/sshd -De -f /dev/null -h "$PWD/../$1" -o ListenAddress=127.0.0.1:$2 -o PidFile=none -o UsePAM=no \
		-o StrictModes=no -o AuthorizedKeysFile=$HOME/.ssh/key.pub -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no`, name, port)
	eventually(w.t, func() bool { return strings.Contains(server.stderr.String(), "listening") }, "sshd: %s", server)
	return port
}

func TestAClickInDom0SignsACommit(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withKeys()
	w.withDunst()
	w.sh("qubicle-vault keys | sed '/# other/,$d' >$CONFIG.new; mv $CONFIG.new $CONFIG; mkdir $QREXEC_BED/agent-vault/wire")
	const commit = `qubicle run --layer qubes -- sh -c 'echo a >>f; git add f; git commit -qS -m "Fix the <b>login</b> form"'`

	p := w.start(commit)
	w.click("Once")
	p.exits(0)
	w.sh("qubicle apply --branch signed; git verify-commit signed")

	p = w.start(commit)
	w.click("Deny")
	p.exits(128, "the vault refused: the person said no")
	contains(t, w.sh("qubicle log; HOME=$QREXEC_BED/dom0/home qubicle-dom0 log"),
		"sign allow", "sign deny", "approve allow", "approve deny", "source=agent-vault", "Fix the <b>login</b> form")

	pem, err := os.ReadFile(w.path("home/.ssh/key"))
	must(t, err)
	key, err := ssh.ParseRawPrivateKey(pem)
	must(t, err)
	private := key.(*ed25519.PrivateKey)
	var crossed []byte
	files, _ := filepath.Glob(w.path("bed/agent-vault/wire/*.out"))
	for _, file := range append(files, w.path("home/.local/state/qubicle/audit.log")) {
		content, err := os.ReadFile(file)
		must(t, err)
		crossed = append(crossed, content...)
	}
	contains(t, string(crossed), "BEGIN SSH SIGNATURE")
	for shift := range 3 { // raw, and at every alignment of base64
		secret := private.Seed()[shift : shift+12]
		if bytes.Contains(crossed, secret) || strings.Contains(string(crossed), base64.StdEncoding.EncodeToString(secret)) {
			t.Error("the private key crossed to the client")
		}
	}
}

func TestSigningInARun(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.withKeys()
		n := w.withNotifier()
		w.configure(w.rule("key", "use = [\"commit\", \"tag\"]\naction = \"ask\""))

		// One prompt for seventy commits; a tag is another use.
		p := w.start(`qubicle run $L -- sh -ec 'ssh-add -l; for i in $(seq 70); do git commit -qS --allow-empty -m "Step $i"; done
			git tag -s -m "Release" v1; git verify-commit HEAD'`)
		shown := n.answer("run")
		contains(t, shown.summary, "sign a commit")
		contains(t, shown.body, "tree: 4b825dc6", "not verified:\n  author: “Tester &lt;tester@example.com&gt;”\n  subject: “Step 1”")
		contains(t, n.answer("once").body, "tag: “v1”")
		p.exits(0)
		equal(t, strings.Count(p.stdout.String(), "SHA256:"), 1)
		w.sh("qubicle apply --branch b; git verify-commit b b~69; git verify-tag v1")

		// The grant ended with the run, and blind signatures are off.
		p = w.start(`qubicle run $L -- git commit -qS --allow-empty -m again`)
		n.answer("deny")
		p.exits(128, "the person said no")
		w.start(`qubicle run $L -- git -c gpg.ssh.program=ssh-keygen commit -qS --allow-empty -m blind`).exits(128, `no rule allows the use "git-blind"`)

		// Git gets a key that may sign commits, whatever comes before it.
		w.configure(w.rule("other", "use = [\"commit\"]\naction = \"deny\"") + w.rule("other", "use = [\"commit\", \"tag\"]\naction = \"allow\"") +
			w.rule("key", "use = [\"commit\"]\naction = \"allow\""))
		w.sh(`qubicle run $L -- git commit -qS --allow-empty -m second; qubicle apply --branch c; git verify-commit c`)

		w.configure(w.rule("other", "use = [\"commit\"]\naction = \"allow\""))
		w.start(`ssh-add -qd ~/.ssh/other; qubicle run $L -- true`).exits(0, "none of the keys that its rules name", "ssh-add")

		w.configure(w.rule("key", "use = [\"commit\"]\naction = \"allow\""))
		w.sh("chmod 400 ~/.local/state/qubicle/audit.log")
		w.start(`qubicle run $L -- git commit -qS --allow-empty -m unlogged`).exits(128, "cannot write the audit log")
	})
}

func TestOpenPGP(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.withKeys()
		t.Cleanup(func() { w.sh("gpgconf --kill all") })
		spaced := w.sh(`gpg -q --batch --passphrase '' --quick-gen-key 'Tester <tester@example.com>' ed25519 sign 2>/dev/null; gpg --fingerprint | grep '^   '`)
		w.configure(fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\nuse = [\"commit\"]\naction = \"allow\"\n", strings.TrimSpace(spaced)))
		w.sh(`qubicle run $L -- git commit -qS --allow-empty -m signed; qubicle apply --branch b; git verify-commit b`)
		w.start(`qubicle run $L -- git tag -s -m v v1`).exits(128, `no rule allows the use "tag"`)

		// Outside a run, the key is found by the committer's address, and verifying goes to gpg.
		contains(t, w.sh(`ln -s "$(command -v qubicle)" ../qubicle-gpg; git config gpg.program "$PWD/../qubicle-gpg"
			git commit -qS --allow-empty -m outside; git log -1 --show-signature`), "Good signature")
	})
}

func TestLogins(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.withKeys()
		n := w.withNotifier()
		known, other := w.withSSHServer(), w.withSSHServer()
		w.write("bed/agent-gateway/env", "HOME="+w.path("home")+"\n")
		w.configure(fmt.Sprintf("[profile.default.gateway]\nallow = [\"127.0.0.1:%s\", \"127.0.0.1:%s\"]\n", known, other) +
			w.rule("key", "use = [\"login\"]\nhost = [\"127.0.0.1:"+known+"\"]\naction = \"ask\""))

		p := w.start(`qubicle run $L -- git push -q "ssh://127.0.0.1:$1$PWD/../remote.git" main`, known)
		contains(t, n.answer("once").body, "host: [127.0.0.1]:"+known, "user: “"+os.Getenv("USER"), "cannot tell the repository")
		p.exits(0)
		equal(t, w.sh("git -C ../remote.git log --format=%s main"), "first\n")

		// Through the ProxyCommand, three at once, each with its own answer.
		p = w.start(`qubicle run $L -- sh -c 'for i in 1 2 3; do ssh -n -p $0 -o "ProxyCommand=$(ssh -G example.com | sed -n "s/^proxycommand //p")" 127.0.0.1 echo in & done; wait' $1`, known)
		for range 3 {
			n.answer("once")
		}
		p.exits(0)
		equal(t, p.stdout.String(), "in\nin\nin\n")
		// A login that is given up takes its prompt with it.
		p = w.start(`exec qubicle run $L -- sh -c 'ssh -n -p $0 127.0.0.1 true & read -r line; kill $!; sleep 600' $1 < <(until test -e ../go; do sleep 0.1; done; echo)`, known)
		n.next()
		w.write("go", "")
		eventually(t, func() bool { return strings.Contains(w.sh("qubicle log"), "sign deny") }, "the withdrawal")
		equal(t, strings.Contains(w.sh("qubicle log"), "nobody answered"), false)
		must(t, p.cmd.Process.Signal(os.Interrupt))
		p.exits(130)

		w.start(`qubicle run $L -- ssh -p $1 127.0.0.1 true`, other).exits(255, "no rule allows a login")
	})
}

func TestTheAgentInAnotherQube(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withKeys()
	w.sh(`cd ~/.ssh; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; ssh-keygen -q -t ecdsa -N '' -f ecdsa; ssh-keygen -q -s other -I me -n me ecdsa.pub; ssh-add -q rsa ecdsa`)
	const all = "use = [\"file\", \"commit\"]\naction = \"allow\""
	w.configure("[profile.default]\nlayer = \"qubes\"\n" + w.rule("key", all) + w.rule("rsa", all) + w.rule("ecdsa", all) + w.rule("other", "use = [\"file\"]\naction = \"deny\""))
	w.daemon("exec qubicle ssh-agent").prints("SSH_AUTH_SOCK=")
	w.daemon(`exec socat UNIX-LISTEN:../old,fork 'EXEC:qrexec-client-vm agent-vault qubicle.SshAgent+default'`)
	eventually(t, func() bool { _, err := os.Stat(w.path("old")); return err == nil }, "socat")

	w.write("home/askpass", "#!/bin/sh\necho password\n")
	before := w.sh("chmod +x ~/askpass; ssh-add -L")
	for _, socket := range []string{"run/qubicle/agent.sock", "old"} {
		equal(t, w.sh(`export SSH_AUTH_SOCK=$1; mkdir -p ../public; cp ~/.ssh/*.pub ../public
			for k in key rsa ecdsa ecdsa-cert; do echo data | ssh-keygen -q -Y sign -n file -f ../public/$k.pub >../sig
				echo data | ssh-keygen -q -Y check-novalidate -n file -s ../sig; done
			echo data | fails 255 'No private key found' ssh-keygen -q -Y sign -n file -f ../public/other.pub
			fails 1 'Failed to remove all identities' ssh-add -D
			fails 1 'Could not remove identity .*: agent refused operation' ssh-add -d ~/.ssh/key
			fails 1 'Could not add identity .*: agent refused operation' ssh-add ~/.ssh/other
			SSH_ASKPASS=~/askpass SSH_ASKPASS_REQUIRE=force fails 1 'Failed to lock agent: agent refused operation' ssh-add -x
			ssh-add -l | wc -l`, w.path(socket)), "4\n")
	}
	equal(t, w.sh("ssh-add -L"), before)
	w.sh(`ln -s "$(command -v qubicle)" ../qubicle-ssh-keygen; git config gpg.format ssh; git config gpg.ssh.program "$PWD/../qubicle-ssh-keygen"
		echo "* $(cat ~/.ssh/rsa.pub)" >>~/.ssh/signers
		for k in key rsa; do git -c user.signingKey=../public/$k.pub commit -qS --allow-empty -m $k; git verify-commit HEAD; done`)
}

func TestTheVaultsOwnLimits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withKeys()
	rule := w.rule("key", "use = [\"commit\"]\naction = \"allow\"")
	const raw = `exec qrexec-client-vm agent-vault qubicle.SshAgent+default < <(printf '\0\0\0\1\13'; exec sleep 100 2>&-)`

	w.configure("[profile.default.vault]\nmax_calls = 1\n" + rule)
	first := w.daemon(raw)
	first.prints("ssh-ed25519")
	w.start(raw).exits(126, "already has 1 calls")
	must(t, first.cmd.Process.Kill())

	w.configure("[profile.default.vault]\nmax_call = \"1s\"\n" + rule)
	w.start(raw).exits(125, "max_call")
	w.start("qubicle run --layer qubes -- sh -c 'while ssh-add -l; do sleep 0.2; done; git commit -qS --allow-empty -m late'").exits(128, "max_call")

	w.daemon("exec socat UNIX-LISTEN:../stuck,fork EXEC:'sleep 600'")
	eventually(t, func() bool { return fsutil.Exists(w.path("stuck")) }, "socat")
	w.configure(fmt.Sprintf("[profile.default.vault]\nagent = %q\n", w.path("stuck")) + rule)
	w.start("qubicle exec -- true").exits(0, "no keys for this run: the vault's ssh-agent or gpg did not list its keys")

	w.configure(rule)
	w.sh("rm $QREXEC_BED/agent-vault/rpc/*")
	p := w.start("qubicle run --layer qubes -- sh -c 'echo ${SSH_AUTH_SOCK-none}'")
	p.exits(0, "no keys for this run: the vault has a network device")
	equal(t, p.stdout.String(), "none\n")
	w.configure("[profile.default.vault]\nallow_network = true\n" + rule)
	w.sh("qubicle run --layer qubes -- ssh-add -l")
}

func BenchmarkSignature(b *testing.B) {
	w := newWorld(b)
	w.withKeys()
	w.configure(w.rule("key", "use = [\"file\"]\naction = \"allow\""))
	w.sh("cp ~/.ssh/key.pub ..")
	signer := func(socket string) func() {
		through := *w
		through.env = append(slices.Clip(w.env), "SSH_AUTH_SOCK="+w.path(socket))
		return through.direct("ssh-keygen", "-q", "-Y", "sign", "-n", "file", "-f", "../key.pub")
	}
	for _, layer := range layers {
		w.daemon("exec qubicle ssh-agent --layer $1 --socket ../$1.sock", layer).prints("SSH_AUTH_SOCK=")
		b.Run(layer+"_beside_ssh-agent", func(b *testing.B) { paired(b, 301, signer(layer+".sock"), signer("agent")) })
	}
}
