package programs

import (
	"os"
	"path/filepath"
	"testing"

	"qubicle/vm-side/git/gittest"
)

func TestFindLooksOnlyBesideThisProgram(t *testing.T) {
	dir := t.TempDir()
	gittest.Must(t, os.WriteFile(dir+"/planted", []byte("#!/bin/sh\n"), 0o700))
	t.Setenv("PATH", dir)
	t.Chdir(dir)
	_, err := Find("planted")
	gittest.WantError(t, err, "planted is not installed beside")
	self, err := os.Executable()
	gittest.Must(t, err)
	if got, err := Find(filepath.Base(self)); got != self {
		t.Errorf("got %q and %v, want %q", got, err, self)
	}
}
