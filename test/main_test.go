// Package test drives the built programs as a user would.
package test

import (
	"errors"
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

// stage holds the built programs and a copy of the checkout, where a user who
// is not root can read them.
var stage = os.Getenv("QUBICLE_TEST_STAGE")

func source(path string) string { return filepath.Join(stage, "src", path) }

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		syscall.Exit(play(role))
	}
	var err error
	switch {
	case stage == "":
		err = runStaged()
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

// runStaged builds the programs and runs this test binary again. Giving the tests a
// user, a network and cgroups of their own takes root, so any other user needs sudo.
func runStaged() (err error) {
	stage, err = os.MkdirTemp("", "qubicle-test-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fsutil.RemoveAll(stage)) }()
	if err := errors.Join(os.Chmod(stage, 0o755), build(), stageUpstream(), copyCheckout(), shell(".", `cp "$1" "$2"`, os.Args[0], stagedSelf())); err != nil {
		return err
	}
	if os.Getuid() == 0 {
		return runAsTestUser()
	}
	args := []string{"env", "QUBICLE_TEST_STAGE=" + stage}
	for _, entry := range os.Environ() {
		if strings.HasPrefix(entry, "QUBICLE_") || strings.HasPrefix(entry, "PATH=") || strings.HasPrefix(entry, "TMPDIR=") {
			args = append(args, entry)
		}
	}
	cmd := exec.Command("sudo", slices.Concat(args, []string{stagedSelf()}, testFlags())...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func stagedSelf() string { return filepath.Join(stage, "bin", "qubicle.test") }

// testFlags leaves out go test's log of opened files, which lies where another user cannot write.
func testFlags() []string {
	return slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-test.testlogfile") })
}

// runAsTestUser needs root. It removes the stage, whose files end up as the test user's.
func runAsTestUser() (err error) {
	defer func() { err = errors.Join(err, fsutil.RemoveAll(stage)) }()
	races := filepath.Join(stage, "races")
	if err := errors.Join(os.Mkdir(races, 0o700), os.Chmod(races, 0o777)); err != nil {
		return err
	}
	if signal.Ignored(syscall.SIGHUP) { // under nohup; the programs would inherit that
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	cmd := exec.Command(stagedSelf(), testFlags()...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = source("test"), os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "QUBICLE_TEST_STAGE="+stage)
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

// build makes static programs, with the race detector if the tests have it.
func build() error {
	script := `CGO_ENABLED=0 go build -buildvcs=false -trimpath -o "$1/" ./...`
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		script = `go build -buildvcs=false -race -tags netgo,osusergo -ldflags '-linkmode external -extldflags -static' -o "$1/" ./...`
	}
	return shell("..", script, filepath.Join(stage, "bin"))
}

func copyCheckout() error {
	return shell("..", `mkdir "$1"; tar -c --exclude=./.git --exclude=./bin --exclude=./dist . | tar -x -C "$1"; chmod -R a+rX "$1/.."`, source(""))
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
	return undo, errors.Join(err, shell("/", `chown -R "$1" "$2"`, u.Uid+":"+u.Gid, source("")))
}

func TestTheTestsAreNotRoot(t *testing.T) {
	if os.Getuid() == 0 {
		t.Fatal("running as root")
	}
}
