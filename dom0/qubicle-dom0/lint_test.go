package main

import (
	"strings"
	"testing"

	"qubicle/policy"
	"qubicle/vm-side/git/gittest"
)

func TestLintChecksFilesAsIfInstalled(t *testing.T) {
	t.Chdir(t.TempDir())
	gittest.Shell(t, ".", `mkdir installed other
echo broken | tee installed/30-a.policy >40-b.policy
echo '* * @anyvm @anyvm deny' | tee 30-a.policy other/30-a.policy >notes.txt`)
	loader := policy.Loader{Dirs: []string{"installed"}}
	p, err := loadWith(loader, []string{"30-a.policy"})
	if err != nil || len(p.Rules) != 1 {
		t.Fatalf("the file did not replace the installed one: %v, %v", p, err)
	}
	for files, want := range map[string]string{
		"":                              "30-a.policy:1",
		"30-a.policy 40-b.policy":       "40-b.policy:1",
		"30-a.policy other/30-a.policy": "two files would both be",
		"30-a.policy notes.txt":         "qrexec would not read installed/notes.txt",
	} {
		_, err := loadWith(loader, strings.Fields(files))
		gittest.WantError(t, err, want)
	}
}
