package plaintext

import "testing"

func TestClean(t *testing.T) {
	for saved, want := range map[string]string{
		"\ufeffkey\r\n":                  "key\n",
		"\xff\xfek\x00e\x00y\x00\n":      "key",
		"# caf\xe9\r\u00a0 key # 1 \x1a": "\nkey # 1",
	} {
		if got := Clean([]byte(saved)); got != want {
			t.Errorf("%q became %q, want %q", saved, got, want)
		}
	}
}
