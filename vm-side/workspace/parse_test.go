package workspace

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParseListed(f *testing.F) {
	f.Add("? inner/")
	f.Add("S 160000 " + strings.Repeat("1", 40) + " 0\tsub")
	f.Add("?")
	f.Fuzz(func(t *testing.T, record string) {
		listed, err := parseListed(record)
		if err == nil && (listed.name == "" || !strings.Contains(record, listed.name) || listed.untracked != (record[0] == '?')) {
			t.Errorf("got %+v", listed)
		}
	})
}

func FuzzParseSettings(f *testing.F) {
	f.Add("/etc/gitconfig", "user.name", "two\nlines")
	f.Fuzz(func(t *testing.T, file, key, value string) {
		got := parseSettings("file:" + file + "\x00" + key + "\n" + value + "\x00command line:\x00core.hookspath\n/dev/null\x00")
		if !strings.Contains(file+value, "\x00") && !strings.ContainsAny(key, "\x00\n") && !slices.Equal(got, []Setting{{key, value, file}}) {
			t.Errorf("got %q", got)
		}
	})
}
