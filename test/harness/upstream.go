package harness

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// upstream is the prefix of an installed qrexec that carries and decides every
// call in place of the stand-in, or empty.
var upstream = os.Getenv("QUBICLE_UPSTREAM_QREXEC")

// stageUpstream puts upstream's client in the stand-in's place.
func stageUpstream(root string) error {
	if upstream == "" {
		return nil
	}
	for _, program := range []string{"bin/qrexec-client-vm", "bin/qrexec-policy-daemon", "sbin/qrexec-daemon", "lib/qubes/qrexec-agent"} {
		if _, err := exec.LookPath(filepath.Join(upstream, program)); err != nil {
			return fmt.Errorf("QUBICLE_UPSTREAM_QREXEC must be the absolute prefix of an installed qrexec: %w", err)
		}
	}
	return shell(root, `install test/upstream/qrexec-client-vm "$1"`, filepath.Join(Stage, "bin"))
}

// reporter is what tests and scripts have in common.
type reporter interface {
	Log(...any)
	Fatal(...any)
}

// withQrexec returns env for a user in the qube work. Over upstream, it starts
// the qubes in env's QREXEC_TEST_DIR, and leaves their end to cleanup.
func withQrexec(t reporter, cleanup func(func()), env []string) []string {
	if upstream == "" {
		return env
	}
	sockets, err := os.MkdirTemp("", "qrexec-") // short, for the sake of socket paths
	if err != nil {
		t.Fatal(err)
	}
	cleanup(func() { os.RemoveAll(sockets) })
	env = append(slices.Clip(env), "QUBICLE_UPSTREAM_QREXEC="+upstream,
		"VCHAN_SOCKET_DIR="+sockets, "VCHAN_DOMAIN=1", "QUBICLE_AGENT_SOCKET="+sockets+"/work.sock")

	var log Buffer
	cmd := exec.Command(filepath.Join(Stage, "bin/upstream"), Source("policy"))
	cmd.Env, cmd.Stderr, cmd.WaitDelay = env, &log, time.Second
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	cleanup(func() {
		stdin.Close()
		_ = cmd.Wait()
		t.Log("qrexec said:\n", &log)
	})
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		t.Fatal("upstream's qrexec did not start:\n", &log)
	}
	return env
}

var callToDisposable = regexp.MustCompile(`/qrexec-client-vm (--agent-socket=\S+/)work.sock @dispvm:`)

// behind returns, if commandLine is upstream's client calling a disposable, all
// that runs in the disposables of its test. The stand-in has those as its children.
func behind(commandLine string) map[int]string {
	found := map[int]string{}
	call := callToDisposable.FindStringSubmatch(commandLine)
	if call == nil {
		return found
	}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		content, _ := os.ReadFile(file)
		if line := strings.ReplaceAll(string(content), "\x00", " "); strings.Contains(line, call[1]+"disp") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			found[pid] = line
			maps.Copy(found, Descendants(pid))
		}
	}
	return found
}
