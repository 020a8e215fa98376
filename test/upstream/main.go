// This program joins the qubes of one test through an installed upstream
// qrexec. It stands in for qubesd and for nothing else: upstream's client,
// agents and daemons carry each call, and its policy daemon decides it.
//
// It prints "ready" once the qube work can make calls, and ends all qubes at
// the end of its input.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// startTimeout bounds the start of a program. It is no measure of speed.
const startTimeout = time.Minute

var (
	prefix   = os.Getenv("QUBICLE_UPSTREAM_QREXEC")
	qubesDir = os.Getenv("QREXEC_TEST_DIR")
	sockets  = os.Getenv("VCHAN_SOCKET_DIR")
	// dom0Run is what dom0 sees as /run.
	dom0Run = filepath.Join(sockets, "run")
)

func main() {
	if len(os.Args) != 2 || prefix == "" || qubesDir == "" || sockets == "" {
		log.Fatal("usage: QUBICLE_UPSTREAM_QREXEC=PREFIX QREXEC_TEST_DIR=DIR VCHAN_SOCKET_DIR=DIR upstream POLICY-DIR")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(shippedPolicy string) error {
	ownPolicy := filepath.Join(qubesDir, "policy.d")
	if err := errors.Join(os.MkdirAll(dom0Run+"/qubes", 0o700), os.MkdirAll(ownPolicy, 0o700)); err != nil {
		return err
	}
	s := newSystem()
	defer s.shutDown()
	if err := errors.Join(s.listen(dom0Run+"/qubesd.sock"), s.listen(dom0Run+"/qubesd.internal.sock")); err != nil {
		return err
	}
	daemon, err := spawn(inDom0("bin/qrexec-policy-daemon", "--policy-path", ownPolicy, "--policy-path", shippedPolicy,
		"--eval-socket-path", "/run/qubes/eval.sock", "--gui-socket-path", "/run/qubes/gui.sock"))
	if err != nil {
		return err
	}
	defer daemon.kill()
	// The daemon opens gui.sock last.
	if err := errors.Join(s.qubes["work"].start(), daemon.await(dom0Run+"/qubes/gui.sock")); err != nil {
		return err
	}
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// inDom0 runs one of upstream's daemons with a /run of the test's own, since
// they find each other and qubesd at fixed paths there. Agents need none, and
// rootless Podman could not work below them in a user namespace.
func inDom0(program string, args ...string) *exec.Cmd {
	return exec.Command("bwrap", append([]string{"--dev-bind", "/", "/", "--bind", dom0Run, "/run",
		"--unshare-pid", "--proc", "/proc", "--die-with-parent", filepath.Join(prefix, program)}, args...)...)
}

// process is a running program, with a process group of its own. Its messages go to our stderr.
type process struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

func spawn(cmd *exec.Cmd) (*process, error) {
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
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

// await returns once the process accepts connections on the socket.
func (p *process) await(socket string) error {
	for deadline := time.After(startTimeout); ; {
		if conn, err := net.Dial("unix", socket); err == nil {
			return conn.Close()
		}
		select {
		case <-p.ended:
			return fmt.Errorf("%s ended (%s) before it made %s", p.cmd, p.cmd.ProcessState, socket)
		case <-deadline:
			return fmt.Errorf("%s did not make %s within %s", p.cmd, socket, startTimeout)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (p *process) kill() {
	select {
	case <-p.ended: // and its ID may be another's by now
	default:
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.ended
	}
}
