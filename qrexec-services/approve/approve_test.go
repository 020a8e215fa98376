package approve

import (
	"strings"
	"testing"
)

func TestClaimFitsOneLineOfAPrompt(t *testing.T) {
	for text, want := range map[string]string{
		"fix\r\n  key:\tother":          "fix key: other",
		strings.Repeat("é", MaxClaim):   strings.Repeat("é", MaxClaim),
		strings.Repeat("é", MaxClaim+1): strings.Repeat("é", MaxClaim-1) + "…",
	} {
		if got := Claim(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := Claim(strings.Repeat("\x1b\u202e\xff", MaxClaim)); len([]rune(got)) != MaxClaim || strings.ContainsAny(got, "\x1b\u202e") {
		t.Errorf("got %q, want it escaped and then shortened", got)
	}
}
