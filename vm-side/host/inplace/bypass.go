package inplace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// shells are the programs that run their arguments as another command. An allow rule
// cannot match them, because their first arguments do not determine what runs.
var shells = []string{
	"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "nu", "pwsh", "tcsh", "zsh",
	"env", "xargs", "nohup", "nice", "setsid", "stdbuf", "time", "timeout", "sudo", "doas", "su",
	"chroot", "chrt", "find", "flock", "ionice", "nsenter", "parallel", "pkexec", "prlimit", "run0", "runuser", "script", "setarch",
	"setpriv", "sg", "strace", "systemd-run", "taskset", "unshare", "watch",
}

// Bypass is a command that is to run outside the sandbox.
type Bypass struct {
	Argv []string
	// Program is the file that will run.
	Program string
	// Planted is set if the project could have supplied Program, or the repository
	// that it will run in.
	Planted bool

	// writableRoot is the outermost folder that a sandboxed command in this project may have
	// written to.
	writableRoot string
}

// NewBypass finds the program for argv, in the user's own PATH.
func NewBypass(ctx context.Context, project project.Project, argv []string) (Bypass, error) {
	b := Bypass{Argv: argv, writableRoot: project.Root}
	// Commands that ran in an outer repository could write all of this one's files.
	for dir := filepath.Dir(project.Root); !fsutil.Within(fsutil.Real(xdg.Home()), dir); dir = filepath.Dir(dir) {
		if fsutil.Exists(dir + "/.git") {
			b.writableRoot = dir
		}
	}
	err := checkRepositories(ctx, project)
	if err != nil && !errors.Is(err, trust.ErrPlanted) {
		return b, err
	}
	b.Planted = err != nil || b.writableRoot != project.Root

	// The person is shown the program that their own shell would find.
	program, err := exec.LookPath(cmp.Or(sandbox.LookPath(argv[0], sandbox.UserPath), argv[0]))
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EISDIR) {
		return b, failure.WithStatus(failure.Refused, fmt.Errorf("%s: cannot be run: %w", untrusted.Name(argv[0]), errors.Unwrap(err)))
	} else if err != nil && !errors.Is(err, exec.ErrDot) {
		return b, failure.WithStatus(failure.NotFound, fmt.Errorf("%s: command not found", untrusted.Name(argv[0])))
	}
	// The path is not cleaned, because "link/.." is the parent of the link's target.
	b.Program = program
	if !filepath.IsAbs(program) {
		b.Program = filepath.Join(project.Root, project.Subfolder) + "/" + program
	}
	b.Planted = b.Planted || trust.Writable(b.Program, b.writableRoot)
	return b, nil
}

// checkRepositories returns an error if a sandbox may have created any repository, hook or
// included file that git would use in the user's current folder.
func checkRepositories(ctx context.Context, proj project.Project) error {
	if proj.Distrusted != nil {
		return proj.Distrusted
	}
	for dir := range fsutil.SelfAndParents(proj.Subfolder) { // a running sandbox could make one here
		if err := project.CheckRepository(filepath.Join(proj.Root, dir)); err != nil {
			return err
		}
	}
	if err := project.CheckRepository(proj.Root); err != nil {
		return err
	}
	referenced, err := review.FindReferences(ctx, proj, proj.Root)
	for _, name := range referenced.ForGit {
		if err == nil {
			err = trust.Check(filepath.Join(proj.Root, name))
		}
	}
	if err != nil || proj.GitDir == "" {
		return err
	}
	var submodules []string
	if err := proj.Repo(ctx).EachSubmodule(func(e git.Entry) { submodules = append(submodules, e.Path) }); err != nil {
		return err
	}
	for _, name := range submodules {
		root := filepath.Join(proj.Root, name)
		err := project.CheckRepository(root)
		if submodule, absent := project.Inner(root); err == nil && absent == nil {
			err = checkRepositories(ctx, submodule)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Verdict returns the action that rules select. A deny rule takes precedence, and matches
// the program's base name in any folder. An allow rule matches only the exact file that it
// names.
func (b Bypass) Verdict(rules config.Exec) config.Action {
	names := []string{filepath.Base(b.Program), filepath.Base(fsutil.Real(b.Program))}
	argumentsMatch := func(rule config.Command) bool {
		return len(b.Argv) >= len(rule) && slices.Equal(b.Argv[1:len(rule)], rule[1:])
	}
	for _, rule := range rules.Deny {
		if argumentsMatch(rule) && slices.Contains(names, filepath.Base(rule[0])) {
			return config.Deny
		}
	}
	if b.Planted || slices.Contains(shells, names[0]) || slices.Contains(shells, names[1]) {
		return config.Ask
	}
	for _, rule := range rules.Allow {
		if named, err := exec.LookPath(xdg.Expand(rule[0])); err == nil && argumentsMatch(rule) && named == b.Program {
			return config.Allow
		}
	}
	return config.Ask
}

// Environ returns our environment with the project taken out of PATH, so that
// the program does not find a planted helper there.
func (b Bypass) Environ() []string {
	return append(process.EnvWithout(os.Environ(), "PATH"), "PATH="+trust.SearchPath(sandbox.UserPath, b.writableRoot))
}
