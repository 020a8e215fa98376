// This program stands in for qrexec-client-vm, and for the Xen behind it. Each
// qube is a folder under $QREXEC_TEST_DIR, and a call starts the real service file
// as a separate process, with the descriptors, environment and exit statuses
// that real qrexec gives.
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
)

const (
	exitFailed   = 125
	exitRefused  = 126
	exitNotFound = 127
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: qrexec-client-vm TARGET SERVICE[+ARG]")
		os.Exit(2)
	}
	target := regexp.MustCompile(`[^A-Za-z0-9_.@:-]`).ReplaceAllString(os.Args[1], "_")
	name := regexp.MustCompile(`[^A-Za-z0-9_.+-]`).ReplaceAllString(os.Args[2], "_")
	status, err := call(target[:min(len(target), 63)], name)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	syscall.Exit(status)
}

func call(target, name string) (int, error) {
	m, err := openMachine()
	if err != nil {
		return exitFailed, err
	}
	service, argument, _ := strings.Cut(name, "+")
	qube, err := m.route(target, service, argument)
	if err != nil {
		return exitRefused, err
	}
	program, found := qube.find(service+"+"+argument, service)
	if !found {
		return exitNotFound, nil
	}
	cmd := exec.Command(program)
	if argument != "" {
		cmd.Args = append(cmd.Args, argument)
	}
	cmd.Dir = qube.home()
	cmd.Env = append(qube.environ(),
		"QREXEC_REMOTE_DOMAIN="+m.source, "QREXEC_SERVICE_FULL_NAME="+service+"+"+argument, "QREXEC_SERVICE_ARGUMENT="+argument)
	return relay(cmd, qube)
}

// relay connects the service through two socket pairs and a pipe. It lives in a
// session of its own, so our death reaches it as EOF and never as a signal.
func relay(cmd *exec.Cmd, qube qube) (int, error) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if err := syscall.SetNonblock(0, true); err != nil {
		return exitFailed, err
	}
	var ours, theirs [2]*os.File
	for i := range ours {
		pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			return exitFailed, err
		}
		ours[i], theirs[i] = os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], struct{ io.Writer }{os.Stderr}
	if qube.name == "dom0" { // whose stderr goes only to its own log
		log, err := os.OpenFile(filepath.Join(qube.dir, "qrexec.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return exitFailed, err
		}
		cmd.Stderr = log
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return exitFailed, err
	}
	theirs[0].Close()
	theirs[1].Close()

	go func() {
		stdin := os.NewFile(0, "stdin")
		_, _ = io.Copy(ours[0], qube.tap("in", stdin))
		_ = syscall.Shutdown(int(ours[0].Fd()), syscall.SHUT_WR)
		_, _ = io.Copy(io.Discard, stdin) // input to a service that closed it is dropped
	}()
	var output sync.WaitGroup
	output.Go(func() {
		_, _ = io.Copy(os.Stdout, qube.tap("out", ours[1]))
		os.Stdout.Close()
		_, _ = io.Copy(io.Discard, ours[1]) // so is output to a caller that closed it
	})
	_ = cmd.Wait()
	output.Wait()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
