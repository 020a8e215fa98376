package scratch

import (
	"fmt"
	"os"
	"testing"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git/gittest"
)

func isolate(t *testing.T) string {
	dir := gittest.Isolate(t)
	t.Setenv("TMPDIR", dir)
	return dir
}

func newFolder(t *testing.T) *Folder {
	f, err := New()
	gittest.Must(t, err)
	t.Cleanup(f.Remove)
	return f
}

func leave(t *testing.T, f *Folder, key Key, mark string) {
	gittest.Must(t, os.MkdirAll(f.Path("left/"+mark), 0o700))
	f.Leave(key, "left")
}

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	dir := isolate(t)
	live, abandoned, ended := newFolder(t), newFolder(t), newFolder(t)
	gittest.Shell(t, dir, "mkdir -p other/kept; ln -s other "+prefix()+"link")
	gittest.Shell(t, ended.Path(""), "mkdir workspace; ln -s ../../other workspace/link")
	ended.Remove()
	abandoned.held.Close()
	Sweep()
	for path, want := range map[string]bool{live.Path(""): true, dir + "/other/kept": true, abandoned.Path(""): false, ended.Path(""): false} {
		if got := fsutil.Exists(path); got != want {
			t.Errorf("%s exists: %v, want %v", path, got, want)
		}
	}
}

func TestLeftFoldersGoToTheSameProjectAndProfile(t *testing.T) {
	isolate(t)
	f, key := newFolder(t), Key{Project: "/p", Profile: "a"}
	for _, mark := range []string{"evicted", "older", "newest"} {
		leave(t, f, key, mark)
	}
	if f.Take(Key{Project: "/q", Profile: "a"}, "taken") || f.Take(Key{Project: "/p", Profile: "b"}, "taken") {
		t.Fatal("another project or profile took a folder")
	}
	for _, mark := range []string{"newest", "older"} {
		if !f.Take(key, mark) || !fsutil.Exists(f.Path(mark+"/"+mark)) {
			t.Errorf("the %s folder was not next", mark)
		}
	}
	if f.Take(key, "third") {
		t.Error("a project kept three folders")
	}
	leave(t, f, key, "exposed")
	gittest.Must(t, os.Chmod(places()[0], 0o777))
	if f.Take(key, "exposed") {
		t.Error("a folder was taken from a place that others can write")
	}
}

func TestDropLeft(t *testing.T) {
	isolate(t)
	for i := range maxLeft + 2 {
		leave(t, newFolder(t), Key{Project: fmt.Sprint("/", i)}, "mark")
	}
	for _, c := range []struct {
		project string
		want    int
	}{{"/0", 0}, {"/5", 1}, {"", maxLeft - 1}, {"", 0}} {
		if got, err := DropLeft(c.project); got != c.want || err != nil {
			t.Errorf("%q: dropped %d, want %d: %v", c.project, got, c.want, err)
		}
	}
}
