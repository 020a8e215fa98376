// Package harness runs the end-to-end tests, which drive the built programs as a user would.
//
// Each package beside it covers one subject and calls Main from its TestMain. Main copies
// the programs and the checkout to a temporary folder, the Stage, and runs the tests as the
// user qubicle-test, in a network namespace of their own. A test then uses a World or RunScripts.
package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"qubicle/internal/fsutil"
)

// Stage holds the built programs and a copy of the checkout, where a user who
// is not root can read them.
var Stage = os.Getenv("QUBICLE_TEST_STAGE")

// Source returns the path of a file in the copy of the checkout.
func Source(path string) string { return filepath.Join(Stage, "src", path) }

// Main is the TestMain of every package of end-to-end tests. With -short it runs nothing.
// The steps add to the Stage, and are given the top of the checkout.
func Main(m *testing.M, steps ...func(root string) error) {
	if name := os.Getenv(HelperVariable); name != "" {
		syscall.Exit(runHelper(name))
	}
	flag.Parse()
	var err error
	switch {
	case testing.Short():
	case Stage == "":
		err = runStaged(append(steps, stagePrograms, stageUpstream, copyCheckout)...)
	case os.Getuid() == 0: // started again by sudo
		err = runAsTestUser()
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Built returns the path of a program that was built from the checkout.
func Built(program string) string { return filepath.Join(Stage, "bin", program) }

// findCheckout returns the checkout's top folder, and the path from there to the package under test.
func findCheckout() (root, pkg string, err error) {
	root, err = os.Getwd()
	for err == nil && !fsutil.Exists(filepath.Join(root, "go.mod")) {
		if root == "/" {
			return "", "", errors.New("the tests must start inside the checkout")
		}
		root, pkg = filepath.Dir(root), filepath.Join(filepath.Base(root), pkg)
	}
	return root, pkg, err
}

// runStaged builds the programs and runs this test binary again. Giving the tests a
// user, a network and cgroups of their own takes root, so any other user needs sudo.
func runStaged(steps ...func(root string) error) (err error) {
	Stage, err = os.MkdirTemp("", "qubicle-test-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fsutil.RemoveAll(Stage)) }()
	root, _, err := findCheckout()
	if err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(root); err != nil {
			return err
		}
	}
	if err := shell(".", `cp "$1" "$2"; chmod -R a+rX "$3"`, os.Args[0], stagedSelf(), Stage); err != nil {
		return err
	}
	if os.Getuid() == 0 {
		return runAsTestUser()
	}
	args := []string{"env", "QUBICLE_TEST_STAGE=" + Stage}
	for _, entry := range os.Environ() {
		if strings.HasPrefix(entry, "QUBICLE_") || strings.HasPrefix(entry, "PATH=") || strings.HasPrefix(entry, "TMPDIR=") {
			args = append(args, entry)
		}
	}
	cmd := exec.Command("sudo", slices.Concat(args, []string{stagedSelf()}, testFlags())...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func stagedSelf() string { return filepath.Join(Stage, "bin", "qubicle.test") }

// testFlags leaves out go test's log of opened files, which lies where another user cannot write.
func testFlags() []string {
	return slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-test.testlogfile") })
}

// runAsTestUser needs root. It removes the stage, whose files end up as the test user's.
func runAsTestUser() (err error) {
	defer func() { err = errors.Join(err, fsutil.RemoveAll(Stage)) }()
	races := filepath.Join(Stage, "races")
	for _, dir := range []string{races, filepath.Join(Stage, "searched")} { // which the test user writes
		if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o777)); err != nil {
			return err
		}
	}
	if signal.Ignored(syscall.SIGHUP) { // under nohup; the programs would inherit that
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	_, pkg, err := findCheckout()
	if err != nil {
		return err
	}
	cmd := exec.Command(stagedSelf(), testFlags()...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = Source(pkg), os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "QUBICLE_TEST_STAGE="+Stage)
	undo, err := dropRoot(cmd)
	if err != nil {
		return err
	}
	defer undo()
	err = cmd.Run()
	reports, _ := filepath.Glob(races + "/*")
	for _, report := range reports {
		text, _ := os.ReadFile(report)
		err = errors.Join(err, fmt.Errorf("a built program has a data race:\n%s", text))
	}
	return err
}

func shell(dir, script string, args ...string) error {
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stderr, os.Stderr
	return cmd.Run()
}

// stagePrograms copies the programs that make test has built for all packages. If there
// are none, it builds them, with the race detector if the tests have it.
func stagePrograms(root string) error {
	bin := filepath.Join(Stage, "bin")
	if built := os.Getenv("QUBICLE_TEST_PROGRAMS"); built != "" {
		return shell(root, `cp -R "$1" "$2"`, built, bin)
	}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return shell(root, `test/harness/build-programs "$1" -race`, bin)
	}
	return shell(root, `test/harness/build-programs "$1"`, bin)
}

func copyCheckout(root string) error {
	return shell(root, `mkdir "$1"; tar -c --exclude=./.git --exclude=./bin --exclude=./dist . | tar -x -C "$1"`, Source(""))
}

func dropRoot(cmd *exec.Cmd) (undo func(), err error) {
	u, err := user.Lookup("qubicle-test")
	if err != nil {
		return nil, fmt.Errorf("%w: make test adds that user", err)
	}
	uid, _ := strconv.Atoi(u.Uid)
	gid, _ := strconv.Atoi(u.Gid)
	enter, undo, err := delegateCgroups(uid, gid)
	// In a network of their own, no test can reach another machine, even if the
	// guard that it tests has failed. The unplugged pair is for the vault to find.
	enter += "PATH=$PATH:/usr/sbin; ip link set lo up; ip link add type veth\n"
	cmd.Path, cmd.SysProcAttr = "/bin/sh", &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET}
	cmd.Args = append([]string{"sh", "-ec", enter + `exec setpriv --reuid="$0" --regid=` + u.Gid + ` --clear-groups "$@"`, u.Uid}, cmd.Args...)
	cmd.Env = append(cmd.Env, "HOME="+u.HomeDir, "USER="+u.Username, "LOGNAME="+u.Username)
	return undo, errors.Join(err, shell("/", `chown -R "$1" "$2"`, u.Uid+":"+u.Gid, Source("")))
}
