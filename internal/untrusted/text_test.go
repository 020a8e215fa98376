package untrusted

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"
)

var awkward = []string{"", "plain", "é ✓", "it's", `a\n`, "a\n", "\x1b[2J", "\u202e", "\u009b", "\x9b1", "\u3164", "\U000e0041", "$(id)", "~", " x"}

func TestName(t *testing.T) {
	for name, want := range map[string]string{
		"a b/é": "a b/é", "a\n": `"a\n"`, `a\n`: `"a\\n"`, "\u202e": `"\u202e"`, "\xff": `"\xff"`, "x ": `"x "`, "\u3164": `"\u3164"`,
	} {
		if got := Name(name); got != want {
			t.Errorf("Name(%q) = %s, want %s", name, got, want)
		}
	}
}

func TestBashReadsShellBack(t *testing.T) {
	cmd := exec.Command("bash", "-c", `printf '%s\0' `+Shell(awkward...))
	cmd.Env = []string{"LC_ALL=C.UTF-8"}
	if out, err := cmd.Output(); err != nil || string(out) != strings.Join(awkward, "\x00")+"\x00" {
		t.Errorf("got %q, %v", out, err)
	}
}

func FuzzOnlyVisibleTextComesOut(f *testing.F) {
	for _, seed := range awkward {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		var printed strings.Builder
		var back string
		if err := PrintJSON(&printed, s); err != nil || json.Unmarshal([]byte(printed.String()), &back) != nil || utf8.ValidString(s) && back != s {
			t.Errorf("%q was printed as %s", s, &printed)
		}
		for _, out := range []string{Line(s), Name(s), Shell(s), strings.TrimSpace(printed.String())} {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return !Visible(r) }) {
				t.Errorf("%q became %q", s, out)
			}
		}
	})
}
