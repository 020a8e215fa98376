package harness

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"qubicle/internal/fsutil"
)

// RunScripts starts each script in $WORK/project.
func RunScripts(t *testing.T, dir string, vars ...string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(e *testscript.Env) error {
			env, err := environ(e.WorkDir)
			e.Vars, e.Cd = append(append(e.Vars, env...), vars...), e.WorkDir+"/project"
			e.Defer(func() {
				if found := Leftovers(e.WorkDir); len(found) > 0 {
					t.Errorf("left behind: %v", found)
				}
				_ = fsutil.RemoveAll(e.WorkDir)
			})
			e.Vars = withQrexec(e.T(), e.Defer, e.Vars)
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS PROGRAM ARGS... runs a program that must end with that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				got := 0
				if err := ts.Exec(args[1], args[2:]...); err != nil {
					exit, ok := errors.AsType[*exec.ExitError](err)
					if !ok {
						ts.Fatalf("%v", err)
					}
					got = exit.ExitCode()
				}
				if strconv.Itoa(got) != args[0] {
					ts.Fatalf("status %d, want %s", got, args[0])
				}
			},
			// sh SCRIPT is short for exec bash -ec SCRIPT.
			"sh": func(ts *testscript.TestScript, negated bool, args []string) {
				if err := ts.Exec("bash", append([]string{"--norc", "-ec"}, args...)...); (err != nil) != negated {
					ts.Fatalf("unexpected outcome: %v", err)
				}
			},
			// commit makes the current folder a repository, if it is none, and commits it all.
			"commit": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Check(ts.Exec("sh", "-ec", "test -e .git || git init -q; git add -A; git commit -q --allow-empty -m commit"))
			},
			// fingerprint [-strict] DIR prints what fingerprint returns.
			"fingerprint": func(ts *testscript.TestScript, _ bool, args []string) {
				text, err := Fingerprint(ts.MkAbs(args[len(args)-1]), args[0] == "-strict")
				ts.Check(err)
				fmt.Fprint(ts.Stdout(), text)
			},
		},
	})
}
