package prompt

import (
	"strings"
	"testing"

	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
)

const sound = `{"client":"disp1","profile":"default","use":"commit","key":"SHA256:abc","object":"12ab","author":"A","subject":"S"}`

var fromVault = qrexec.Call{Source: "agent-vault", Argument: "sign"}

func TestTheWording(t *testing.T) {
	p, err := parse(fromVault, []byte(sound))
	const want = `Qubicle: sign a commit? Asked by qube agent-vault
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
	for _, change := range [][2]string{
		{`"S"`, `"S\nVerified"`}, {`"S"`, "\"\u202e\""}, {`"S"`, `"\u001b"`}, {`"S"`, `"` + strings.Repeat("x", approve.MaxClaim+1) + `"`},
		{`"disp1"`, `"a b"`}, {`"12ab"`, `"xyz"`}, {`"commit"`, `"anything"`}, {`"SHA256:abc"`, `""`},
		{`"S"}`, `"S","source":"dom0"}`}, {`"S"}`, `"S","subject":"T"}`}, {`"use"`, `"USE"`}, {`"S"}`, `"S"} `},
	} {
		if p, err := parse(fromVault, []byte(strings.Replace(sound, change[0], change[1], 1))); err == nil {
			t.Errorf("%s was accepted: %+v", change[1], p)
		}
	}
	for _, kind := range []string{"connect", "bypass", "default"} {
		if _, err := parse(qrexec.Call{Source: "agent-gateway", Argument: kind}, []byte(sound)); err == nil {
			t.Errorf("a signature was asked for as %s", kind)
		}
	}
}

func FuzzQuestion(f *testing.F) {
	f.Add([]byte(sound), "sign")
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
