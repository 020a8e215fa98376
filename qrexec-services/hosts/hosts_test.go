package hosts

import (
	"strings"
	"testing"

	"qubicle/dom0/prompt"
	"qubicle/qrexec-services/approve"
)

func TestEntriesThatCouldNeverMatch(t *testing.T) {
	for _, entry := range []string{
		"example.com/org/*", "https://example.com", "*", "*example.com", "a.*.com", "", "example.com:0", "example.com:https",
		"a b", "user@example.com", "10.0.0.0/8", "*.10.0.0.1", "localhost:8080", "a..b", "1.2.3",
	} {
		if _, err := ParseRule(entry); err == nil || !strings.Contains(err.Error(), "could never match") {
			t.Errorf("%q: got %v", entry, err)
		}
	}
}

func FuzzDestination(f *testing.F) {
	for _, seed := range []string{"example.com:443", "[::1]:80", "ＥＸＡＭＰＬＥ。com:1", "0x7f.1:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Parse(text)
		if err != nil {
			return
		}
		again, err := Parse(d.String())
		if _, unshown := prompt.Compose("gateway", &approve.Connect{Client: "a", Profile: "a", Host: d.String()}); err != nil || unshown != nil || again != d {
			t.Errorf("%q became %v, then %v: %v, %v", text, d, again, err, unshown)
		}
		if r, err := ParseRule(d.Rule()); err == nil && !(Rules{r}).Allow(d) {
			t.Errorf("the rule that we suggest for %v does not allow it", d)
		}
	})
}
