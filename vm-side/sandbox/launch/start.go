package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/sandbox/container"
)

// StopGrace is how long a command gets between being asked to stop and being killed.
const StopGrace = 5 * time.Second

// Target is the place where a command runs.
type Target struct {
	// Mounts hold the workspace.
	Mounts []sandbox.Mount
	// FindProtection, if set, returns the paths of the workspace that the command must not change.
	// It may be called several times, and must give the same answer.
	FindProtection func() (*sandbox.Protection, error)
	// BeforeCommand, if set, is called when the sandbox exists and the command has not started.
	BeforeCommand func(*sandbox.Process) error
	// Lasting starts no command, and leaves the sandbox to serve Process.Start.
	Lasting bool
	// Project is the workspace's top folder, and Dir is where the command starts.
	Project, Dir string
	// GitSettings alternates the keys and values of git's global configuration.
	GitSettings []string
	// Say, if set, reports what the command will lack.
	Say func(string)
	// Scratch holds the command's home and /tmp. Without it they are in memory,
	// and there can be no container.
	Scratch  string
	Services Services
}

// Process is a command in its sandbox or container.
type Process struct {
	*sandbox.Process
	Isolation runproto.Isolation
	// Placed has the files that were written into the command's home.
	Placed []string

	limits  cgroup.Limits
	group   *cgroup.Group
	cleanUp func()
}

// Start runs the plan at target. Where overlays cannot be mounted, toolchains are read-only
// and borrowed folders are copied.
func (p Plan) Start(ctx context.Context, target Target) (*Process, error) {
	process, err := p.start(ctx, target, !p.NoSandbox) // without our sandbox, Init has no right to mount
	if !sandbox.IsOverlayError(err) || target.Scratch == "" && len(p.Borrowed) > 0 {
		return process, err
	}
	if target.Say != nil {
		target.Say("toolchains are read-only in this run, borrowed caches are copied, and programs need the proxy variables: " + strings.TrimPrefix(err.Error(), "cannot start the sandbox: "))
	}
	return p.start(ctx, target, false)
}

func (p Plan) start(ctx context.Context, target Target, overlays bool) (*Process, error) {
	view, toolchainFiles, err := p.view(target, overlays)
	if err == nil && target.FindProtection != nil && !view.NeedsCapabilities() { // otherwise bubblewrap need not wait for it
		view.Protection, err = target.FindProtection()
	}
	if err != nil {
		return nil, err
	}
	cmd, err := p.command(ctx, view, target)
	if err != nil {
		return nil, err
	}
	job, err := p.job(view, target, toolchainFiles)
	if err != nil {
		return nil, err
	}
	process := &Process{limits: cgroup.Limits(p.Resources), group: &cgroup.Group{}, cleanUp: func() {}}
	if !p.NoSandbox {
		process.Isolation.Landlock = sandbox.Landlock()
	}
	for _, file := range job.Files {
		process.Placed = append(process.Placed, string(file.Path))
	}
	process.Process, err = sandbox.Start(cmd, job)
	if p.Container {
		process.cleanUp = sync.OnceFunc(p.container(view, target).Started())
	}
	if err != nil {
		process.cleanUp()
		return nil, container.Diagnose(err)
	}
	process.group, err = process.limits.Enforce(process.Init)
	if err == nil && target.BeforeCommand != nil {
		err = target.BeforeCommand(process.Process)
	}
	if err != nil {
		process.Close()
		return nil, err
	}
	process.Isolation.Limits = process.group.Method
	target.Services.Serve(ctx, process.Process)
	process.OnNotice = target.Say
	process.Resume()
	return process, nil
}

func (p Plan) command(ctx context.Context, view sandbox.View, target Target) (*exec.Cmd, error) {
	switch {
	case p.Container:
		return p.container(view, target).Command(ctx)
	case !p.NoSandbox:
		return view.Command()
	case os.Getuid() != 0:
		return nil, failure.Hint(errors.New("--no-sandbox is for root in the guest, and the guest does not run as root"),
			"add --image, or add user=root to the line for qubicle.Run in dom0's policy")
	}
	return view.OpenCommand()
}

func (p Plan) container(view sandbox.View, target Target) container.Spec {
	return container.Spec{Image: string(p.Image), View: view, NoSandbox: p.NoSandbox, Scratch: target.Scratch + "/root"}
}

// Stop sends a signal, and kills the command if that does not end it.
func (p *Process) Stop(signal syscall.Signal) { p.StopWithin(StopGrace, signal) }

// Wait also says so if the memory limit is why the command failed.
func (p *Process) Wait() (int, error) {
	status, err := p.Process.Wait()
	if status != 0 && p.limits.Memory > 0 && p.group.OutOfMemory() {
		err = errors.Join(err, failure.Hint(fmt.Errorf("a process was killed at the memory limit of %s", config.Size(p.limits.Memory)),
			"raise memory in the profile"))
	}
	return status, err
}

// Close ends what still runs and waits until nothing is left of its isolation.
func (p *Process) Close() {
	p.Process.Close()
	p.group.Close()
	p.cleanUp()
}

// Release is Close for a program that is about to exit: the kernel takes the
// namespaces down without us.
func (p *Process) Release() {
	if p.group.Method != "" {
		p.Close()
	}
}
