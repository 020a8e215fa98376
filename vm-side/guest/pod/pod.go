// Package pod is the guest's part in a Kubernetes pod. The first process only waits, so that nothing
// of the run reaches the node's log. The call arrives through kubectl exec.
package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
)

// callSocket is held open by the process that serves the call, and the pod ends when it closes.
const callSocket = "@qubicle-pod"

func settings() (p runproto.Pod, err error) {
	err = json.Unmarshal([]byte(os.Args[len(os.Args)-1]), &p)
	return p, err
}

// Wait is the pod's first process. It returns when the call has ended, or if none comes.
func Wait() error {
	p, err := settings()
	if err != nil {
		return err
	}
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	go func() { // orphans become its children
		for range exited {
			for pid := 1; pid > 0; {
				pid, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil)
			}
		}
	}()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: callSocket})
	if err != nil {
		return err
	}
	_ = listener.SetDeadline(time.Now().Add(p.Silence))
	call, err := listener.Accept()
	if err != nil {
		return errors.New("no caller came")
	}
	listener.Close()
	_, _ = io.Copy(io.Discard, call)
	time.Sleep(time.Second) // the last output of the call is still on its way
	return nil
}

// Serve checks the pod's network, and then serves the call on stdin and stdout.
func Serve(serve func(context.Context, qrexec.Call, io.ReadWriteCloser) error) error {
	p, err := settings()
	if err != nil {
		return err
	}
	first, err := dialFirstProcess()
	if err != nil {
		return fmt.Errorf("this pod is not waiting for a call: %w", err)
	}
	defer first.Close()
	if err := checkNetwork(p.Unreachable); err != nil {
		return err
	}
	for _, entry := range os.Environ() { // the node sets these even if service links are off
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "KUBERNETES_") {
			os.Unsetenv(name)
		}
	}
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	silence := time.AfterFunc(p.Silence, func() {
		fmt.Fprintf(os.Stderr, "the pod has ended itself, because the caller was silent for %s\n", p.Silence)
		os.Exit(1)
	})
	return serve(context.Background(), qrexec.Call{Source: qrexec.Local, Service: runproto.Service, Argument: p.Profile}, watched{conn, func() { silence.Reset(p.Silence) }})
}

// dialFirstProcess allows for a pod that is reported as running before that process listens.
func dialFirstProcess() (conn net.Conn, err error) {
	for range 100 {
		conn, err = net.Dial("unix", callSocket)
		if err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return conn, err
}

// watched calls heard after each read.
type watched struct {
	io.ReadWriteCloser
	heard func()
}

func (w watched) Read(p []byte) (int, error) {
	defer w.heard()
	return w.ReadWriteCloser.Read(p)
}
