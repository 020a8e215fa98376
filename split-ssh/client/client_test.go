package client

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/frame"
	"qubicle/split-ssh/vault"
	"qubicle/split-ssh/vaultconfig"
	"qubicle/vm-side/git/gittest"
)

func publicKey(t *testing.T) ssh.PublicKey {
	key, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	gittest.Must(t, err)
	return key
}

func TestGitSetup(t *testing.T) {
	dir := gittest.Isolate(t)
	key := func(fingerprint vaultconfig.Fingerprint, use vaultconfig.Use) vault.Key {
		return vault.Key{Fingerprint: fingerprint, Blob: publicKey(t).Marshal(), Uses: []vaultconfig.Use{use}}
	}
	broken := key("SHA256:b", "commit")
	broken.Blob = []byte("broken")
	for _, c := range []struct {
		keys []vault.Key
		want string
	}{
		{[]vault.Key{key("SHA256:a", "login"), broken}, ""},
		{[]vault.Key{key("SHA256:a", "commit")}, "ssh /d/" + SSHProgram},
		{[]vault.Key{key("SHA256:a", "git-blind")}, "ssh"},
		{[]vault.Key{key("SHA256:a", "tag"), key("ABCD", "commit")}, "openpgp /d/" + GPGProgram},
	} {
		text, _ := GitSetup(c.keys, "/d")
		gittest.Must(t, os.WriteFile(dir+"/config", []byte(text), 0o600))
		if got := gittest.Shell(t, dir, "echo $(for key in format program ssh.program; do git config -f config gpg.$key || :; done)"); got != c.want {
			t.Errorf("got %q, want %q from\n%s", got, c.want, text)
		}
	}
}

func TestSSHKeygen(t *testing.T) {
	t.Chdir(t.TempDir())
	key := publicKey(t)
	gittest.Must(t, errors.Join(os.WriteFile("key.pub", ssh.MarshalAuthorizedKey(key), 0o600), os.WriteFile("large", make([]byte, vault.MaxMessage+1), 0o600)))
	gittest.Shell(t, ".", "printf commit >commit; printf other >other")
	dial := Dialer(func() (io.ReadWriteCloser, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			var request vault.ObjectRequest
			reply := vault.ObjectReply{Refusal: "no rule"}
			if frame.Read(far, vault.MaxMessage, &request) == nil && bytes.Equal(request.Blob, key.Marshal()) && string(request.Object) == "commit" {
				reply = vault.ObjectReply{Signature: "signed"}
			}
			_ = frame.Write(far, reply)
		}()
		return near, nil
	})
	signFile := func(key, file string) error {
		return SSHKeygen(dial, []string{"-Y", "sign", "-n", "git", "-f", key, "-U", file})
	}
	gittest.Must(t, signFile("key", "commit"))
	gittest.WantError(t, signFile("key.pub", "other"), "the vault refused: no rule")
	gittest.WantError(t, signFile("key.pub", "large"), "too large for the vault")
	gittest.WantError(t, signFile("other", "commit"), "holds no public key")
	if got := gittest.Shell(t, ".", "grep -H '' *.sig"); got != "commit.sig:signed" {
		t.Errorf("got the signatures %q", got)
	}
}
