package system

import (
	"bytes"
	"io/fs"
	"os"
	"testing"

	"qubicle/vm-side/archive"
	"qubicle/vm-side/git/gittest"
)

func TestRestoreRepeatsChangesAndDeletions(t *testing.T) {
	dir := gittest.Isolate(t)
	t.Setenv("HOME", dir+"/home")
	gittest.Shell(t, dir, "echo new >tool; chmod 4755 tool; echo new >replaced; mkdir folder; ln -s tool link; echo old >untouched")
	entries, err := os.ReadDir(dir)
	gittest.Must(t, err)
	var recorded bytes.Buffer
	gittest.Must(t, archive.Write(&recorded, func(out *archive.Writer) error {
		out.Owners = true
		info, err := os.Stat(dir)
		gittest.Must(t, err)
		gittest.Must(t, add(out, dir, fs.FileInfoToDirEntry(info)))
		for _, entry := range entries {
			if entry.Name() != "untouched" {
				gittest.Must(t, add(out, dir+"/"+entry.Name(), entry))
			}
		}
		return nil
	}))
	gittest.Shell(t, dir, "rm -r tool replaced folder link; ln -s untouched replaced; touch folder; mkdir -p deleted/below home; touch home/kept")
	gittest.Must(t, restore(archive.NewReader(&recorded, archive.Unlimited)))
	got := gittest.Shell(t, dir, "set -f; echo $(LC_ALL=C ls -F; ls home; cat replaced untouched link; stat -c %a tool)")
	if want := "folder/ home/ link@ replaced tool* untouched kept new old new 4755"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
