package gateway

import (
	"bytes"
	"encoding/base64"
	"html"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAKeyIsMaskedHoweverItIsQuoted(t *testing.T) {
	const key = "k3y/with+odd&marks>?="
	for _, quoted := range []string{
		key, url.QueryEscape(key), url.QueryEscape(url.QueryEscape(key)), html.EscapeString(key),
		`k3y\/with\u002Bodd\u0026marks\u003e?=`, `k3y\\\/with\\u002bodd&marks>?&#x3D;`,
	} {
		got, err := io.ReadAll(&masker{mask: newMask(key), from: iotest.OneByteReader(strings.NewReader("a" + quoted + "z"))})
		if want := "a" + strings.Repeat("*", len(quoted)) + "z"; err != nil || string(got) != want {
			t.Errorf("%s: got %q and %v", quoted, got, err)
		}
	}
	for _, before := range []string{"", "a:", "user:", "me:", "you:"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			if got := newMask(key).text(encoding.EncodeToString([]byte(before + key + "!"))); strings.Count(got, "*") < len(key)*8/6-1 {
				t.Errorf("after %q: got %s", before, got)
			}
		}
	}
}

func TestWhatIsHeldBackSaysNothingAboutTheKey(t *testing.T) {
	for _, guess := range []string{"sec", "xyz"} {
		from := io.MultiReader(strings.NewReader("data: a\n\n"+guess), iotest.ErrReader(io.ErrNoProgress))
		if got, _ := io.ReadAll(&masker{mask: newMask("secret"), from: from}); string(got) != "data: a\n\n" {
			t.Errorf("with the guess %s, %q came before the rest of the reply", guess, got)
		}
	}
}

func FuzzMasker(f *testing.F) {
	f.Add("a secret, secsecret and secre"+strings.Repeat("s", 100)+"secret", uint8(1))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		var parts []io.Reader
		for part := range slices.Chunk([]byte(text), int(size)+1) {
			parts = append(parts, bytes.NewReader(part))
		}
		got, err := io.ReadAll(&masker{mask: newMask("", "secret"), from: io.MultiReader(parts...)})
		if want := strings.ReplaceAll(text, "secret", "******"); err != nil || string(got) != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	})
}
