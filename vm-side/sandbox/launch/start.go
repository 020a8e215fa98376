package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/sandbox/container"
)

// stopGrace is how long a command gets between being asked to stop and being killed.
const stopGrace = 5 * time.Second

// Target is the place where a command runs.
type Target struct {
	// Mounts hold the workspace.
	Mounts []sandbox.Mount
	// Protection has the paths of the workspace that the command must not change.
	Protection *sandbox.Protection
	// BeforeCommand, if set, is called when the sandbox exists and the command has not started.
	BeforeCommand func(*sandbox.Process) error
	// Dir is where the command starts.
	Dir string
	// Scratch holds the command's home and /tmp. Without it they are in memory,
	// and there can be no container.
	Scratch  string
	Services Services
}

// Process is a command in its sandbox or container.
type Process struct {
	*sandbox.Process
	Isolation runproto.Isolation

	limits  cgroup.Limits
	group   *cgroup.Group
	cleanUp func()
}

// Start runs the plan at site.
func (p Plan) Start(ctx context.Context, target Target) (*Process, error) {
	view, err := p.view(target)
	if err != nil {
		return nil, err
	}
	cmd, err := p.command(ctx, view, target)
	if err != nil {
		return nil, err
	}
	process, job := &Process{limits: cgroup.Limits(p.Resources), group: &cgroup.Group{}, cleanUp: func() {}}, p.job()
	if !p.NoSandbox {
		job.Confinement, process.Isolation.Landlock = view.Confinement(p.Nested), sandbox.Landlock()
	}
	job.Protection = view.Protection
	target.Services.ConfigureJob(&job, target.Dir)
	if p.Image == "" { // an image brings its own PATH
		job.Env = slices.Concat(sandbox.LocalEnv(), job.Env)
	}
	job.Dir, job.Env = exact.String(target.Dir), append(slices.Clip(job.Env), "HOME="+Home())
	process.Process, err = sandbox.Start(cmd, job)
	if err != nil {
		return nil, container.Diagnose(err)
	}
	if p.Container {
		process.cleanUp = sync.OnceFunc(p.container(view, target).Started())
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
	target.Services.Serve(ctx, process.Listeners)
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
func (p *Process) Stop(signal syscall.Signal) {
	p.Signal(signal)
	time.AfterFunc(stopGrace, func() { p.Signal(syscall.SIGKILL) })
}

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
