package review

import (
	"fmt"
	"testing"

	"qubicle/vm-side/lockfile"
)

func TestCompareDependencies(t *testing.T) {
	before := []lockfile.Dependency{{Name: "a", Version: "1", Source: "r", Checksum: "x"}}
	for after, want := range map[lockfile.Dependency]string{
		before[0]:                                             "[]",
		{Name: "a", Version: "2", Source: "r"}:                "[a 1 → 2 in f]",
		{Name: "b\n", Version: "1", Source: "r"}:              `[b\n 1 is new in f]`,
		{Name: "b", Version: "1", Source: "s"}:                "[b 1 is new in f: ANOTHER SOURCE, s]",
		{Name: "a", Version: "1", Source: "s", Checksum: "x"}: "[a 1 in f: ANOTHER SOURCE, s]",
		{Name: "a", Version: "1", Source: "r"}:                "[a 1 in f: ANOTHER CHECKSUM for the same version]",
	} {
		if got := fmt.Sprint(compareDependencies("f", before, []lockfile.Dependency{after})); got != want {
			t.Errorf("%v gives %s, want %s", after, got, want)
		}
	}
}

func TestANewLockFileNamesItsSources(t *testing.T) {
	after := []lockfile.Dependency{{Name: "a", Version: "1", Source: "s"}, {Name: "b", Version: "1", Source: "r"}, {Name: "c", Version: "1", Source: "r"}}
	const want = "[f: it is new, and takes its packages from r a 1 is new in f: ANOTHER SOURCE, s b 1 is new in f c 1 is new in f]"
	if got := fmt.Sprint(compareDependencies("f", nil, after)); got != want {
		t.Errorf("got %s", got)
	}
}
