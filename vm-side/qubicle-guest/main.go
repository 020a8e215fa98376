// Qubicle-guest is all that runs beside the agent. It holds no key, and nothing trusts what it says.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"qubicle/internal/version"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/split-ssh/client"
	"qubicle/vm-side/devcontainer"
	"qubicle/vm-side/git/filters"
	"qubicle/vm-side/guest/builder"
	"qubicle/vm-side/guest/devfiles"
	"qubicle/vm-side/guest/lockfiles"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/guest/pod"
	"qubicle/vm-side/guest/supervisor"
	"qubicle/vm-side/guest/system"
	"qubicle/vm-side/guest/vminit"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/lockfile"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/trust"
	"qubicle/vm-side/trial"
)

const usage = `Usage:
  qubicle-guest serve qubicle.Run   serve one qrexec call

Qubicle starts this program. You do not need to.
`

// helpers are the parts of this program that qubicle, or this program itself, starts.
var helpers = map[string]func() error{
	sandbox.InitCommand:      sandbox.Init,
	sandbox.LeaderCommand:    sandbox.Leader,
	sandbox.ConnectCommand:   sandbox.Connect,
	launch.NetworkCommand:    network.ServeApart,
	launch.DockerCommand:     launch.StartDocker,
	supervisor.HelperCommand: supervisor.Helper,
	proxy.ConnectCommand:     proxy.Connect,
	filters.Command:          filters.Serve,
	system.Command:           system.Serve,
	builder.Command:          builder.Serve,
	devcontainer.ReadCommand: devfiles.Serve,
	lockfile.ReadCommand:     lockfiles.Serve,
	trial.Command:            trial.Run,
	runproto.PatchCommand:    worktree.ServePatch,
	runproto.StagedCommand:   worktree.ServeStaged,
	runproto.VMBootCommand:   func() error { return vminit.Boot(runproto.Service) },
	runproto.PodCommand:      pod.Wait,
	runproto.PodCallCommand:  func() error { return pod.Serve(supervisor.Serve) },
}

func main() {
	programs.DelayCollection()
	program, line := filepath.Base(os.Args[0]), strings.Join(os.Args[1:], " ")
	switch {
	case client.Programs[program] != nil:
		programs.Exit(program, client.Programs[program](dialSigner, os.Args[1:]))
	case len(os.Args) > 1 && helpers[os.Args[1]] != nil:
		programs.ExitHelper(helpers[os.Args[1]]())
	case line == "serve "+runproto.Service:
		programs.ExitHelper(serve())
	case line == "--version":
		fmt.Println(programs.Guest, "version", version.Version)
	case line == "--help" || line == "-h" || line == "help":
		fmt.Print(usage)
	default:
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
}

func dialSigner() (io.ReadWriteCloser, error) {
	return client.DialAgent(filepath.Join(launch.ServiceDir, client.SocketName))
}

func serve() error {
	// Neither we nor the programs that we start may find a git that a sandbox wrote.
	os.Setenv("PATH", trust.SearchPath(sandbox.UserPath, ""))
	call, err := qrexec.Incoming(runproto.Service)
	if err != nil {
		return err
	}
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	ctx, release := signal.NotifyContext(context.Background(), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	defer release()
	return supervisor.Serve(ctx, call, conn)
}
