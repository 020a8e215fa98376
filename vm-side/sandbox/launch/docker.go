package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/vm-side/sandbox"
)

// DockerCommand is the argument that makes this program call StartDocker.
const DockerCommand = "_docker"

const (
	// DockerHost is the engine that a run with Docker gets. It is never the host's.
	DockerHost = "unix://" + dockerState + "/docker.sock"
	// dockerState holds sockets, whose paths must be short. dockerData is on the disk.
	dockerState = "/run/qubicle-docker"
	dockerData  = "/tmp/.qubicle-docker"
)

// StartDocker runs in the command's namespaces. It starts a Docker daemon that lasts as long
// as they do, and returns when that answers.
func StartDocker() error {
	os.Setenv("PATH", os.Getenv("PATH")+":"+sandbox.DefaultPath) // a user's PATH often lacks sbin
	program, err := exec.LookPath("dockerd")
	if err != nil {
		return failure.Hint(errors.New("dockerd is not installed in the guest"),
			"install Docker's engine on the machine whose programs the VM shows, or in the disposable's template")
	}
	config := filepath.Join(dockerState, "daemon.json") // the machine's own is not for this daemon
	if err := errors.Join(os.MkdirAll(dockerState, 0o755), os.WriteFile(config, []byte("{}"), 0o644)); err != nil {
		return err
	}
	log, err := os.Create(dockerData + ".log")
	if err != nil {
		return err
	}
	// Containers need no NAT, because Init redirects their connections to the gateway.
	daemon := exec.Command(program, "--config-file="+config, "--host="+DockerHost, "--exec-root="+dockerState, "--pidfile="+dockerState+"/pid",
		"--data-root="+dockerData, "--iptables=false", "--ip-masq=false", "--dns="+sandbox.BridgedResolver.String())
	daemon.Stdout, daemon.Stderr, daemon.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- daemon.Wait() }()
	for deadline := time.After(readyTimeout); !dockerAnswers(); {
		select {
		case <-time.After(readyInterval):
			continue
		case err = <-exited:
		case <-deadline:
			err = fmt.Errorf("no answer within %s", readyTimeout)
		}
		var end process.Tail
		text, _ := os.ReadFile(log.Name()) // the error stands without it
		_, _ = end.Write(text)
		return fmt.Errorf("dockerd: %w\n%s", err, &end)
	}
	return nil
}

// dockerAnswers sends a request, because the daemon listens long before it serves.
func dockerAnswers() bool {
	conn, err := net.Dial("unix", dockerState+"/docker.sock")
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	fmt.Fprint(conn, "GET /_ping HTTP/1.0\r\n\r\n")
	n, _ := conn.Read(make([]byte, 1))
	return n > 0
}
