package project

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParseSettings(f *testing.F) {
	f.Add("/etc/gitconfig", "user.name", "two\nlines")
	f.Fuzz(func(t *testing.T, file, key, value string) {
		got := parseSettings(strings.Split("file:"+file+"\x00"+key+"\n"+value+"\x00command line:\x00core.hookspath\n/dev/null\x00", "\x00"))
		if !strings.Contains(file+value, "\x00") && !strings.ContainsAny(key, "\x00\n") && !slices.Equal(got, []Setting{{key, value, file}}) {
			t.Errorf("got %q", got)
		}
	})
}
