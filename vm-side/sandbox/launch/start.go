package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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
	// Stack or Layered, if set, has the workspace's overlays. If they cannot be mounted, Unstack must make do without.
	Layered *sandbox.Layered
	Stack   *sandbox.Stack
	Unstack func() error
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
	// Before and After are the sandbox.Job's. SkipsPhases leaves a dev container's commands out.
	Before, After []sandbox.Step
	SkipsPhases   bool
	// Ready, if set, waits until the workspace has been written. Until then the sandbox starts, but mounts nothing in the workspace.
	Ready func() error
	// Image, if set, is the plan's image, which the caller has begun to look up.
	Image func() (container.Image, error)

	// around is set by LookAround, and serves one start.
	around func() (surroundings, error)
}

// Process is a command in its sandbox or container.
type Process struct {
	*sandbox.Process
	Isolation runproto.Isolation
	// Placed has the files that were written into the command's home.
	Placed []string

	limits cgroup.Limits
	// bare is set if the guest's own container has the limits.
	bare    bool
	group   *cgroup.Group
	cleanUp func()
	// sidecars each end one.
	sidecars []func()
}

// Start runs the plan at target. Where overlays cannot be mounted, toolchains are read-only
// and borrowed folders are copied.
func (p Plan) Start(ctx context.Context, target Target) (*Process, error) {
	if target.Image == nil {
		target.Image = p.FindImage(ctx)
	}
	if target.Ready == nil {
		target.Ready = func() error { return nil }
	}
	process, err := p.start(ctx, target, !p.Bare)
	if err != nil && target.Ready() != nil {
		return nil, target.Ready()
	}
	target.around = nil
	if sandbox.IsOverlayError(err) && (target.Stack != nil || target.Layered != nil) {
		if err := target.Unstack(); err != nil {
			return nil, err
		}
		target.Stack, target.Layered = nil, nil
		process, err = p.start(ctx, target, !p.Bare)
	}
	if !sandbox.IsOverlayError(err) || target.Scratch == "" && len(p.Borrowed) > 0 {
		return process, err
	}
	if target.Say != nil {
		target.Say("toolchains are read-only in this run, borrowed caches are copied, and programs need the proxy variables: " + strings.TrimPrefix(err.Error(), "cannot start the sandbox: "))
	}
	return p.start(ctx, target, false)
}

// FindImage begins to look the plan's image up, and returns a function that waits for the result.
func (p Plan) FindImage(ctx context.Context) func() (container.Image, error) {
	find := sync.OnceValues(func() (container.Image, error) {
		if !p.Container {
			return container.Image{}, nil
		}
		return p.engine().FindQuickly(ctx, string(p.Image))
	})
	go func() { _, _ = find() }() // it keeps its result
	return find
}

// start takes whether Init may make mounts and a network of its own.
func (p Plan) start(ctx context.Context, target Target, capable bool) (*Process, error) {
	view, found, err := p.view(target, capable)
	if err != nil {
		return nil, err
	}
	image, err := target.Image()
	if err != nil {
		return nil, err
	}
	job, err := p.job(view, target, found, image.Config)
	if err != nil {
		return nil, err
	}
	job.Ready = target.Ready
	process := &Process{limits: p.Limits(), bare: p.Bare, group: &cgroup.Group{}, cleanUp: func() {}}
	if !p.NoSandbox {
		process.Isolation.Landlock = sandbox.Landlock()
	}
	for _, file := range job.Files {
		process.Placed = append(process.Placed, string(file.Path))
	}
	if p.Container {
		spec := container.Spec{Engine: p.engine(), Image: image, View: view, Root: p.NoSandbox, Hosts: p.sidecarNames(), Limits: p.Limits(), Scratch: target.Scratch + "/container"}
		process.Process, process.cleanUp, err = spec.Start(ctx, job)
		if err != nil { // the image may not exist
			_, findErr := p.engine().Find(ctx, string(p.Image))
			err = cmp.Or(findErr, err)
		}
	} else {
		process.Process, err = p.startSandbox(view, job)
	}
	if err != nil {
		return nil, err
	}
	if p.Container && p.engine().Docker {
		process.group, err = process.limits.Check(process.Init, "Docker")
	} else {
		process.group, err = process.limits.Enforce(process.Init)
	}
	if err == nil {
		err = target.Services.Serve(ctx, process.Process)
	}
	if err == nil {
		err = p.startSidecars(ctx, process, target)
	}
	if err != nil {
		process.Close()
		return nil, err
	}
	process.Isolation.Limits = process.group.Method
	process.OnNotice = target.Say
	process.Resume()
	return process, nil
}

func (p Plan) startSandbox(view sandbox.View, job sandbox.Job) (*sandbox.Process, error) {
	command := view.Command
	if p.NoSandbox && !p.Bare {
		if os.Getuid() != 0 {
			return nil, failure.Hint(errors.New("--no-sandbox is for root in the guest, and the guest does not run as root"),
				"add --image, or add user=root to the line for qubicle.Run in dom0's policy")
		}
		command = view.OpenCommand
	}
	cmd, err := command()
	if err != nil {
		return nil, err
	}
	return sandbox.Start(cmd, job)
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
	if status == 128+int(syscall.SIGKILL) && p.bare && cgroup.Own().OutOfMemory() {
		err = errors.Join(err, failure.Hint(errors.New("a process was killed at the memory limit"), "raise memory in the profile"))
	}
	return status, err
}

// Close ends what still runs and waits until nothing is left of its isolation.
func (p *Process) Close() {
	var closing sync.WaitGroup
	for _, closeSidecar := range p.sidecars {
		closing.Go(closeSidecar)
	}
	p.Process.Close()
	closing.Wait()
	p.Network.Close()
	p.group.Close()
	p.cleanUp()
}

// Release is Close for a program that is about to exit: the kernel takes the
// namespaces down without us.
func (p *Process) Release() {
	if p.group.Method != "" || !p.Emptied() {
		p.Close()
	}
}
