package vault

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"qubicle/dom0/prompt"
	"qubicle/internal/configfile"
	"qubicle/internal/frame"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
	"qubicle/split-ssh/vaultconfig"
)

func signer(seed byte) ssh.Signer {
	s, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
	return s
}

// securityKey is of a kind that only a token can hold, with a signature that
// has flags and a counter behind it.
var (
	securityKey       = ssh.Marshal(struct{ Type, Key, Application string }{ssh.KeyAlgoSKED25519, strings.Repeat("k", 32), "ssh:"})
	securitySignature = append(ssh.Marshal(struct{ Type, Blob string }{ssh.KeyAlgoSKED25519, "signature"}), 1, 0, 0, 0, 9)
)

// connected returns a client connection to a vault that allows logins and files.
// The agent behind it signs anything, and reports what reached it.
func connected(t testing.TB) (*agentConn, chan []byte) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	ours, theirs := net.Pipe()
	t.Cleanup(func() { ours.Close() })
	reached := make(chan []byte, 1)
	go func() {
		for {
			message, err := frame.ReadBytes(theirs, MaxMessage)
			if err != nil {
				return
			}
			if message[0] == msgSign {
				reached <- message
			}
			_ = frame.WriteBytes(theirs, ssh.Marshal(signResponse{securitySignature}))
		}
	}()
	v := &Vault{}
	v.Profile.Vault.KnownHosts = configfile.Path(filepath.Join(t.TempDir(), "none"))
	v.Profile.Vault.Rules = []vaultconfig.Rule{{Key: fingerprint(securityKey), Use: []vaultconfig.Use{syntax.UseLogin, syntax.UseFile}, Action: configfile.Allow}}
	return &agentConn{Vault: v, backend: backend{ours}}, reached
}

func bind(host, by ssh.Signer, id string, forwarding bool) []byte {
	signature, _ := by.Sign(rand.Reader, []byte(id))
	return ssh.Marshal(bindRequest{sessionBind, host.PublicKey().Marshal(), []byte(id), ssh.Marshal(signature), forwarding})
}

func login(id, method string, rest []byte) []byte {
	data := ssh.Marshal(userAuth{[]byte(id), 50, "git", "ssh-connection", method, true, ssh.KeyAlgoSKED25519, securityKey, rest})
	return ssh.Marshal(signRequest{securityKey, data, flagRSASHA256})
}

func file(namespace string) []byte {
	return ssh.Marshal(signRequest{securityKey, append([]byte(sshsigMagic), ssh.Marshal(sshsig{namespace, "", "sha256", make([]byte, 32)})...), 0})
}

func TestWhatIsSigned(t *testing.T) {
	host, otherHost := signer(1), signer(2)
	const plain, hostBound = "publickey", "publickey-hostbound-v00@openssh.com"
	naming := func(s ssh.Signer) []byte { return ssh.Marshal(struct{ Key []byte }{s.PublicKey().Marshal()}) }
	for name, c := range map[string]struct {
		signed   bool
		messages [][]byte
	}{
		"a bound login":           {true, [][]byte{bind(host, host, "id", false), login("id", plain, nil)}},
		"a host-bound login":      {true, [][]byte{bind(host, host, "id", false), login("id", hostBound, naming(host))}},
		"after forwarding":        {true, [][]byte{bind(otherHost, otherHost, "hop", true), bind(host, host, "id", false), login("id", plain, nil)}},
		"after another extension": {true, [][]byte{{msgExtension, 0, 0, 0, 1, 'x'}, file("file")}},
		"an unbound login":        {false, [][]byte{login("id", plain, nil)}},
		"a forged binding":        {false, [][]byte{bind(host, otherHost, "id", false), login("id", plain, nil)}},
		"another session":         {false, [][]byte{bind(host, host, "id", false), login("other", plain, nil)}},
		"another host's key":      {false, [][]byte{bind(host, host, "id", false), login("id", hostBound, naming(otherHost))}},
		"a forwarding binding":    {false, [][]byte{bind(host, host, "id", true), login("id", plain, nil)}},
		"a second binding":        {false, [][]byte{bind(host, host, "id", false), bind(otherHost, otherHost, "2", false), login("2", plain, nil)}},
		"trailing bytes":          {false, [][]byte{bind(host, host, "id", false), login("id", plain, []byte{0})}},
		"git, blind":              {false, [][]byte{file("git")}},
		"git behind a NUL":        {false, [][]byte{file("git\x00")}},
		"any data":                {false, [][]byte{ssh.Marshal(signRequest{securityKey, []byte("data"), 0})}},
	} {
		conn, reached := connected(t)
		var reply []byte
		for _, message := range c.messages {
			reply, _ = conn.answer(t.Context(), message)
		}
		if c.signed != (len(reached) == 1) {
			t.Errorf("%s: signed is %t", name, !c.signed)
		} else if c.signed && (!bytes.Equal(<-reached, c.messages[len(c.messages)-1]) || !bytes.HasSuffix(reply, securitySignature)) {
			t.Errorf("%s: the request or the signature was altered", name)
		}
	}
}

func FuzzAgent(f *testing.F) {
	for _, seed := range [][]byte{file("file"), login("id", "publickey", nil), bind(signer(1), signer(1), "id", false), {17}, {}} {
		f.Add(seed)
	}
	conn, reached := connected(f)
	f.Fuzz(func(t *testing.T, message []byte) {
		conn.session = &session{[]byte("id"), signer(1).PublicKey()}
		if _, err := conn.answer(t.Context(), message); len(reached) > 0 {
			<-reached
			if err != nil || !bytes.Contains(message, securityKey) || !bytes.Contains(message, []byte(sshsigMagic)) && !bytes.Contains(message, []byte("\x02id2")) {
				t.Errorf("signed %q", message)
			}
		}
	})
}

const (
	anID   = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
	people = "author A <a@example.com> 1 +0000\ncommitter C <c@example.com> 1 +0000\n"
)

var objects = map[string]string{
	"tree " + anID + "\n" + people + "\nSubject\x1b\n\nBody\n":                                                                        `commit A <a@example.com> Subject\x1b`,
	"tree " + anID + "\nparent " + anID + "\nparent " + anID + "\n" + people + "mergetag object x\n type commit\n \n text\n\nMerge\n": "commit A <a@example.com> Merge",
	"object " + anID + "\ntype commit\ntag v1\ntagger T <t@example.com> 1 +0000\n\nRelease\n":                                         "tag T <t@example.com> Release",
	"tree " + anID + "\n" + people + "author B <b@example.com> 1 +0000\n\nTwo authors\n":                                              "",
	"tree " + anID + "\n" + people + "gpgsig x\n\nSigned\n":                                                                           "",
	"tree " + anID + "\n" + people + "\nShown\x00hidden\n":                                                                            "",
	"tree x\n" + people + "\nm\n":                 "",
	"certificate version 0.1\npusher P\n\nrefs\n": "",
	"I owe you a million.\n\n":                    "",
}

func TestObjects(t *testing.T) {
	for object, want := range objects {
		var r request
		if err := r.readObject([]byte(object)); (err != nil) != (want == "") || err == nil && r.Use+" "+r.Author+" "+r.Subject != want {
			t.Errorf("%q: %+v, %v", object, r, err)
		}
	}
}

func FuzzObject(f *testing.F) {
	for object := range objects {
		f.Add([]byte(object))
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		var r request
		if r.readObject(object) != nil {
			return
		}
		r.Client, r.Profile, r.Key = "client", "default", "SHA256:x"
		start := map[string]string{"commit": "tree ", "tag": "object "}[r.Use] + r.Object + "\n"
		if _, err := prompt.Compose(qrexec.Local, &r.Sign); err != nil || !bytes.HasPrefix(object, []byte(start)) {
			t.Errorf("%q was read as %+v: %v", object, r, err)
		}
	})
}

func TestKnownHosts(t *testing.T) {
	host, authority := signer(1).PublicKey(), signer(2)
	certificate := &ssh.Certificate{Key: signer(3).PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"a.example.com"}, ValidBefore: ssh.CertTimeInfinity}
	if err := certificate.SignCert(rand.Reader, authority); err != nil {
		t.Fatal(err)
	}
	own, ca := " "+strings.TrimSpace(string(ssh.MarshalAuthorizedKey(host))), " "+string(ssh.MarshalAuthorizedKey(authority.PublicKey()))
	for _, c := range []struct {
		file string
		key  ssh.PublicKey
		want string
	}{
		{"\ufeffA.example.com,[b.example.com]:2222" + own + " a long comment here\r\nbroken line\n", host, "[b.example.com]:2222 a.example.com"},
		{knownhosts.HashHostname("rule.example.com") + own + "\n" + knownhosts.HashHostname("other.example.com") + own, host, "rule.example.com"},
		{"*.example.com,!rule.example.com" + own, host, ""},
		{"a.example.com" + own + "\n@revoked *" + own, host, ""},
		{"a.example.com" + ca, host, ""},
		{"@cert-authority *.example.com" + ca, certificate, "a.example.com"},
		{"@cert-authority *.example.org" + ca, certificate, ""},
		{"a.example.com" + ca, certificate, ""},
	} {
		names := knownAs([]byte(c.file), c.key, []string{"rule.example.com"})
		if got := strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " "); got != c.want {
			t.Errorf("%q: got %q, want %q", c.file, got, c.want)
		}
	}
}

func TestADenyRuleCoversHostsWithNoKnownName(t *testing.T) {
	var v Vault
	logins := []vaultconfig.Use{syntax.UseLogin}
	v.Profile.Vault.Rules = []vaultconfig.Rule{{Use: logins, Host: []vaultconfig.SSHHost{"*.prod.example.com"}, Action: configfile.Deny}, {Use: logins, Action: configfile.Allow}}
	for host, want := range map[string]configfile.Action{"": configfile.Deny, "a.prod.example.com": configfile.Deny, "example.com": configfile.Allow} {
		r := request{Sign: approve.Sign{Use: "login"}, hosts: strings.Fields(host)}
		if rule, _ := v.match(r); rule.Action != want {
			t.Errorf("%q: %s", host, rule.Action)
		}
	}
}

func FuzzKnownHosts(f *testing.F) {
	known := string(ssh.MarshalAuthorizedKey(signer(1).PublicKey()))
	f.Add("a.example.com,[b]:2 " + known + "@cert-authority * " + known + "|1|x|y " + known)
	f.Fuzz(func(t *testing.T, file string) {
		if names := knownAs([]byte(file), signer(9).PublicKey(), []string{"example.com"}); len(names) > 0 {
			t.Errorf("%q names a key that it does not hold: %q", file, names)
		}
	})
}
