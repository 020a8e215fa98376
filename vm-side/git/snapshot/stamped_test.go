package snapshot

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func TestAnEditedSnapshotIsTheOneThatGitAddMakes(t *testing.T) {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, "git init -q; mkdir many d; for i in $(seq 200); do echo $i >many/$i; done; ln -s many link")
	store, err := git.CreateStore(t.Context(), t.TempDir(), git.SHA1)
	gittest.Must(t, err)
	folder, err := OpenFolder(root)
	gittest.Must(t, err)
	defer folder.Close()
	var stat unix.Stat_t
	gittest.Must(t, unix.Stat(root, &stat))
	next := func(earlier Stamped) Stamped {
		folder.memory = &memory{device: stat.Dev, settled: math.MaxInt64, current: Hashes{}, earlier: func() Hashes { return nil }}
		listing, err := NewListing(folder, store, runproto.Limits{Files: 1000}, nil)
		gittest.Must(t, err)
		defer listing.Close()
		gittest.Must(t, listing.AddAll("."))
		gittest.Must(t, listing.AddAll("d")) // as include does
		now, err := listing.SnapshotSince(store, earlier, store.Objects())
		gittest.Must(t, err)
		return now
	}
	last, random := next(Stamped{}), rand.New(rand.NewPCG(3, 4))
	for round := range 25 {
		script := "sleep 0.02\n" // past the tick of the file system's clock
		for range 3 {
			name := []string{"d/a", "d/a/b", `'d/"a b\'`, "'d/new\nline'", "many/1", "link"}[random.IntN(6)]
			script += fmt.Sprintf([]string{
				"echo %[2]d >>%[1]s", "rm -r %[1]s", "chmod +x %[1]s", "rm -rf %[1]s; ln -s %[2]d %[1]s", "rm -rf %[1]s; mkdir -p %[1]s; echo %[2]d >%[1]s/f",
				"rm -rf %[1]s; echo %[2]d >%[1]s; touch -d 2020-01-01 %[1]s", "mv %[1]s d/%[2]d",
			}[random.IntN(7)]+" || true %[2]d\n", name, round)
		}
		want := gittest.Shell(t, root, "set +e\n"+script+"rm -f .git/index; git add --all; git write-tree")
		last = next(last)
		if last.Tree != want || !last.IsEdit {
			t.Fatalf("got %s, want %s by an edit, after:\n%s", last.Tree, want, script)
		}
	}
	if again := next(last); again.Tree != last.Tree || again.IsBetter || len(folder.memory.current) > 0 {
		t.Errorf("%d files were read although none had changed", len(folder.memory.current))
	}
}
