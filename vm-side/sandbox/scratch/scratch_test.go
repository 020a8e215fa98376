package scratch

import (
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

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	dir := isolate(t)
	live, abandoned, ended := newFolder(t), newFolder(t), newFolder(t)
	gittest.Shell(t, dir, "mkdir -p other/kept; ln -s other "+prefix()+"link")
	gittest.Shell(t, ended.Path(""), "mkdir -p files/workspace; ln -s ../../../other files/workspace/link")
	ended.Remove()
	abandoned.held.Close()
	Sweep()
	for path, want := range map[string]bool{live.Path(""): true, dir + "/other/kept": true, abandoned.Path(""): false, ended.Path(""): false} {
		if got := fsutil.Exists(path); got != want {
			t.Errorf("%s exists: %v, want %v", path, got, want)
		}
	}
}
