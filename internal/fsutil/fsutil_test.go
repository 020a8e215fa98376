package fsutil

import (
	"errors"
	"os"
	"slices"
	"testing"
)

func TestWithinComparesWholeNames(t *testing.T) {
	for pair, want := range map[[2]string]bool{{"/a", "/a"}: true, {"/a/b", "/a"}: true, {"/a", "/"}: true, {"/ab", "/a"}: false, {"/a", "/a/b"}: false} {
		if got := Within(pair[0], pair[1]); got != want {
			t.Errorf("%q: got %t", pair, got)
		}
	}
}

func TestRealResolvesDanglingLinksAndEndsOnLoops(t *testing.T) {
	dir := Real(t.TempDir())
	if err := errors.Join(os.Symlink("absent/deep", dir+"/link"), os.Symlink("loop", dir+"/loop")); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"/link/f": "/absent/deep/f", "/link/..": "/absent", "/loop": "/loop"} {
		if got := Real(dir + path); got != dir+want {
			t.Errorf("%s: got %s, want %s", path, got, dir+want)
		}
	}
}

func TestParentsStartWithTheNearest(t *testing.T) {
	if got := slices.Collect(Parents("a/b/c")); !slices.Equal(got, []string{"a/b", "a"}) {
		t.Errorf("got %q", got)
	}
}
