package supervisor

import (
	"testing"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox/launch"
)

func TestPathsOfCopiesResolveAsInTheShell(t *testing.T) {
	t.Setenv("HOME", "/absent/home")
	s := supervisor{target: launch.Target{Project: "/absent/project"}}
	s.Subfolder = "sub"
	for typed, want := range map[exact.String]exact.String{
		"a":                  runproto.Workspace + "/sub/a",
		"../a/":              runproto.Workspace + "/a/",
		"~other":             runproto.Workspace + "/sub/~other",
		"~/a":                "/absent/home/a",
		"/absent/project":    runproto.Workspace,
		"/absent/project2/a": "/absent/project2/a",
	} {
		if got := s.resolve(typed); got != want {
			t.Errorf("%s: got %s, want %s", typed, got, want)
		}
	}
}
