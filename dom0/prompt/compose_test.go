package prompt

import (
	"strings"
	"testing"

	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
)

const validQuestion = `{"client":"disp1","profile":"default","use":"commit","key":"SHA256:abc","object":"12ab","author":"A","subject":"S"}`

var fromVault = qrexec.Call{Source: "agent-vault", Argument: "sign"}

func TestPromptText(t *testing.T) {
	p, err := parse(fromVault, []byte(validQuestion))
	const want = `Sign a commit for disp1? Asked by qube agent-vault
Verified by qube agent-vault:
  client qube: disp1
  profile: default
  key: SHA256:abc
  tree: 12ab
The vault sees the tree's hash, not the diff.

Claimed by the client, not verified:
  author: “A”
  subject: “S”`
	if got := p.Title + "\n" + p.Body; err != nil || got != want {
		t.Errorf("%v:\n%s", err, got)
	}
}

func TestDom0IsStrict(t *testing.T) {
	const subject, malformed = "subject is not valid", "the question is malformed"
	for _, c := range []struct{ from, to, want string }{
		{`"S"`, `"S\nVerified"`, subject},
		{`"S"`, "\"\u202e\"", subject},
		{`"S"`, `"\u001b"`, subject},
		{`"S"`, `"` + strings.Repeat("x", approve.MaxClaim+1) + `"`, subject},
		{`"disp1"`, `"a b"`, "client is not valid"},
		{`"12ab"`, `"xyz"`, "tree is not valid"},
		{`"commit"`, `"anything"`, "use is not valid"},
		{`"SHA256:abc"`, `""`, "key is not valid"},
		{`"S"}`, `"S","source":"dom0"}`, malformed},
		{`"S"}`, `"S","subject":"T"}`, malformed},
		{`"use"`, `"USE"`, malformed},
		{`"S"}`, `"S"} `, malformed},
	} {
		_, err := parse(fromVault, []byte(strings.Replace(validQuestion, c.from, c.to, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.to, err, c.want)
		}
	}
	for kind, want := range map[string]string{"connect": malformed, "bypass": "no such kind", "default": "no such kind"} {
		_, err := parse(qrexec.Call{Source: "agent-gateway", Argument: kind}, []byte(validQuestion))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a signature asked for as %s: got %v, want %q", kind, err, want)
		}
	}
}

func FuzzQuestion(f *testing.F) {
	f.Add([]byte(validQuestion), "sign")
	f.Add([]byte(`{"client":"disp1","profile":"default","host":"example.com:443"}`), "connect")
	f.Fuzz(func(t *testing.T, body []byte, kind string) {
		p, err := parse(qrexec.Call{Source: "agent-vault", Argument: kind}, body)
		if err != nil {
			return
		}
		if untrusted.Line(p.Title) != p.Title || untrusted.Text(p.Body) != p.Body || strings.Contains(p.Body, "\nVerified") || len(p.Body) > 3000 {
			t.Errorf("%q became %+v", body, p)
		}
	})
}

func TestTheTitleStartsWithWhatDecides(t *testing.T) {
	for host, want := range map[string]string{
		"example.com:443": "Reach example.com:443 for disp1?",
		"example.com.a-long-name.evil.example.net:443": "Reach …e.evil.example.net:443 for disp1?",
	} {
		if p, err := Compose("agent-gateway", &approve.Connect{Client: "disp1", Profile: "default", Host: host}); err != nil || !strings.HasPrefix(p.Title, want) {
			t.Errorf("got %q and %v, want %q", p.Title, err, want)
		}
	}
}
