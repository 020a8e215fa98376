// This program joins the qubes of one test bed through an installed upstream
// qrexec. It stands in for qubesd and for nothing else: upstream's client,
// agents and daemons carry each call, and its policy daemon decides it.
//
// Upstream's sockets have fixed paths, so start it with a /run of its own, and
// in a PID namespace, whose end is the only clean-up. Its environment is that
// of the qube work. It prints "ready" once that qube can make calls.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	// runtimeDir is where upstream's daemons look for each other.
	runtimeDir = "/run/qubes"
	// patience bounds the start of a program. It is no measure of speed.
	patience = time.Minute
)

var (
	prefix  = os.Getenv("QUBICLE_UPSTREAM_QREXEC")
	bed     = os.Getenv("QREXEC_BED")
	sockets = os.Getenv("VCHAN_SOCKET_DIR")
)

func main() {
	if len(os.Args) != 2 || prefix == "" || bed == "" || sockets == "" {
		log.Fatal("usage: QUBICLE_UPSTREAM_QREXEC=PREFIX QREXEC_BED=DIR VCHAN_SOCKET_DIR=DIR upstream POLICY-DIR")
	}
	if err := boot(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	select {}
}

func boot(policyDir string) error {
	// Making the folder fails on a real qube's /run, before any of its sockets is touched.
	if err := os.Mkdir(runtimeDir, 0o700); err != nil {
		return err
	}
	s := newSystem()
	if err := errors.Join(s.listen("/run/qubesd.sock"), s.listen("/run/qubesd.internal.sock")); err != nil {
		return err
	}
	policy, err := spawn(exec.Command(filepath.Join(prefix, "bin/qrexec-policy-daemon"), "--policy-path", policyDir,
		"--eval-socket-path", runtimeDir+"/eval.sock", "--gui-socket-path", runtimeDir+"/gui.sock"))
	if err != nil {
		return err
	}
	// The daemon opens this socket last.
	return errors.Join(s.qubes["work"].start(), policy.await(runtimeDir+"/gui.sock"))
}

// process is a running program whose messages go to our stderr.
type process struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

func spawn(cmd *exec.Cmd) (*process, error) {
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.ended)
	}()
	return p, nil
}

// await returns once the process has made the socket.
func (p *process) await(socket string) error {
	for deadline := time.After(patience); ; {
		if _, err := os.Stat(socket); err == nil {
			return nil
		}
		select {
		case <-p.ended:
			return fmt.Errorf("%s ended (%s) before it made %s", p.cmd, p.cmd.ProcessState, socket)
		case <-deadline:
			return fmt.Errorf("%s did not make %s within %s", p.cmd, socket, patience)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}
