package snapshot

import (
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
