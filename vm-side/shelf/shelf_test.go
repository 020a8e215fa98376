package shelf

import (
	"fmt"
	"os"
	"slices"
	"testing"
)

func add(t *testing.T, s Shelf, key string) *os.File {
	held, err := s.Add(key, func(string) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { held.Close() })
	return held
}

func TestOnlyAFolderThatNobodyHoldsIsDeleted(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	s := Shelf{Checkouts, "/p", "a"}
	add(t, s, "held")
	for _, key := range []string{"evicted", "older", "newest"} {
		add(t, s, key).Close()
	}
	if got, want := s.Paths(), []string{s.Path("newest"), s.Path("older"), s.Path("held")}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := slices.Concat(Shelf{Checkouts, "/q", "a"}.Paths(), Shelf{Checkouts, "/p", "b"}.Paths()); got != nil {
		t.Errorf("another project or profile finds %q", got)
	}
	if count, err := Drop("/p"); count != 2 || err != nil || !slices.Equal(s.Paths(), []string{s.Path("held")}) {
		t.Errorf("dropped %d, %v, and left %q", count, err, s.Paths())
	}
}

func TestAllProjectsShareALimit(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	for i := range maxOfKind + 2 {
		add(t, Shelf{Kind: Checkouts, Project: fmt.Sprint("/", i)}, "key").Close()
	}
	if count, err := Drop(""); count != maxOfKind || err != nil {
		t.Errorf("dropped %d, %v", count, err)
	}
}

func TestAFailureLeavesNothing(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	s := Shelf{Kind: Checkouts}
	if _, err := s.Add("key", func(string) error { return os.ErrInvalid }); err == nil || err.Error() != os.ErrInvalid.Error() || NewestFirst(s.dir()) != nil {
		t.Errorf("got %v, and left %v", err, NewestFirst(s.dir()))
	}
}
