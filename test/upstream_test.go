package test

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
	"testing"
	"time"
)

// upstream is the prefix of an installed qrexec that carries and decides every
// call in place of the stand-in, or empty.
var upstream = os.Getenv("QUBICLE_UPSTREAM_QREXEC")

// stageUpstream puts upstream's client in the stand-in's place.
func stageUpstream() error {
	if upstream == "" {
		return nil
	}
	for _, program := range []string{"bin/qrexec-client-vm", "bin/qrexec-policy-daemon", "sbin/qrexec-daemon", "lib/qubes/qrexec-agent"} {
		if _, err := exec.LookPath(filepath.Join(upstream, program)); err != nil {
			return fmt.Errorf("QUBICLE_UPSTREAM_QREXEC must be the absolute prefix of an installed qrexec: %w", err)
		}
	}
	return shell(".", `install upstream/qrexec-client-vm "$1"`, filepath.Join(stage, "bin"))
}

// reporter is what tests and scripts have in common.
type reporter interface {
	Log(...any)
	Fatal(...any)
}

// withQrexec returns env for a user in the qube work. Over upstream, it starts
// the qubes of env's bed, and leaves their end to cleanup.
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

	var log buffer
	cmd := exec.Command(filepath.Join(stage, "bin/upstream"), source("policy"))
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
// that runs in the disposables of its bed. The stand-in has those as its children.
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
			maps.Copy(found, descendants(pid))
		}
	}
	return found
}

// TestQrexecAsWeKnowIt holds the stand-in and upstream to the same behaviour.
func TestQrexecAsWeKnowIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	call := func(service string) *process {
		w.write("bed/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+service+"\n")
		return w.start(`chmod +x $QREXEC_BED/agent-dvm/rpc/*; printf 'in\0\377' | qrexec-client-vm @dispvm:agent-dvm qubicle.Run+default`)
	}
	p := call(`cat; echo " $QREXEC_REMOTE_DOMAIN $QREXEC_SERVICE_FULL_NAME $1"; stat -L -c %F /dev/stdin /dev/stdout; echo aside >&2; exit 7`)
	p.exits(7, "aside")
	equal(t, p.stdout.String(), "in\x00\xff work qubicle.Run+default default\nsocket\nsocket\n")
	call("kill -KILL $$").exits(137)

	// A disposable reaches its own profile's gateway, and no other service.
	w.write("bed/agent-gateway/rpc/qubicle.Gateway", "#!/bin/sh\necho \"$QREXEC_REMOTE_DOMAIN\" | tr -d 0-9\n")
	w.sh("chmod +x $QREXEC_BED/agent-gateway/rpc/*")
	p = call("qrexec-client-vm @default qubicle.Gateway+default </dev/null")
	p.exits(0)
	equal(t, p.stdout.String(), "disp\n")
	equal(t, w.sh("QREXEC_BED_QUBE=agent-dvm qrexec-client-vm @default qubicle.Gateway+default"), "agent-dvm\n")
	for _, refused := range []string{
		"@default qubicle.Gateway+other", "@adminvm qubicle.Approve+sign", "agent-vault qubicle.SshAgent+default",
		"@dispvm:agent-dvm qubicle.Run+default", "work qubes.Filecopy",
	} {
		call("qrexec-client-vm "+refused+" </dev/null").exits(126, "Request refused")
	}

	// An earlier file wins, from the next call on.
	w.write("bed/policy.d/10-test.policy", "qubicle.Run * work @dispvm:agent-dvm deny\n")
	call("true").exits(126, "Request refused")
}
