package cache

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plant makes an entry of ten bytes without evicting any.
func plant(t *testing.T, e Entry, age time.Duration) {
	must(t, os.MkdirAll(filepath.Dir(e.Path), 0o700))
	must(t, os.WriteFile(e.Path, []byte("0123456789"), 0o600))
	must(t, os.Chtimes(e.Path, time.Time{}, time.Now().Add(-age)))
}

func namesBeside(t *testing.T, e Entry) string {
	entries, err := os.ReadDir(filepath.Dir(e.Path))
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func TestAWriteEvicts(t *testing.T) {
	for want, policy := range map[string]Policy{
		"1h 3h 5h busy.new written": {},
		"1h 3h busy.new written":    {MaxAge: 4 * time.Hour},
		"1h busy.new written":       {MaxSize: 30},
		"busy.new written":          {MaxSize: 1, Durable: true},
	} {
		t.Setenv("XDG_CACHE_HOME", t.TempDir())
		for name, hours := range map[string]time.Duration{"1h": 1, "3h": 3, "5h": 5, "busy.new": 0, "abandoned.new": 2} {
			plant(t, policy.At("d/"+name), hours*time.Hour)
		}
		written := policy.At("d/written")
		must(t, written.Save([]byte("0123456789")))
		if got := namesBeside(t, written); got != want {
			t.Errorf("%+v left %q, want %q", policy, got, want)
		}
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	entry, broken := Usual.At("d/entry"), errors.New("broken")
	must(t, entry.Save([]byte("old")))
	_, err := entry.Write(func(w io.Writer) error {
		_, _ = io.WriteString(w, "half")
		return broken
	})
	content, _ := os.ReadFile(entry.Path)
	if names := namesBeside(t, entry); !errors.Is(err, broken) || string(content) != "old" || names != "entry" {
		t.Errorf("got %v, the content %q and the files %q", err, content, names)
	}
}

func TestUseRenewsAnEntry(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	entry := Usual.For("d", "key")
	if entry.MarkUsed() || entry.Open() != nil {
		t.Error("a missing entry was found")
	}
	plant(t, entry, Usual.MaxAge+time.Hour)
	if entry.Open() != nil {
		t.Error("an old entry was opened")
	}
	if !entry.MarkUsed() {
		t.Error("an old entry was not renewed")
	}
	must(t, entry.Open().Close())
}

func TestThePartsOfAKeyStayApart(t *testing.T) {
	entry := Usual.For("d", "ab", "c")
	if entry == Usual.For("d", "a", "bc") || entry != Usual.For("d", "ab", "c") {
		t.Errorf("%s does not stand for one key", entry.Path)
	}
}
