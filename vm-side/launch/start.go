package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/cgroup"
	"qubicle/vm-side/container"
	"qubicle/vm-side/links"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/trust"
)

// stopGrace is how long a command gets between being asked to stop and being killed.
const stopGrace = 5 * time.Second

// Site is the place where a command runs.
type Site struct {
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
	Scratch string
	Links   *links.Links
}

// Process is a command behind its walls.
type Process struct {
	*sandbox.Process
	Walls Walls

	limits cgroup.Limits
	group  *cgroup.Group
	tidy   func()
}

// Walls records the protections that depend on the machine.
type Walls struct {
	// Landlock is the version in force, or 0.
	Landlock int `json:"landlock"`
	// Limits says what enforces memory and pids, if they are set.
	Limits string `json:"limits,omitempty"`
}

// Start runs the plan at site.
func (p Plan) Start(ctx context.Context, site Site) (*Process, error) {
	view, err := p.view(site)
	if err != nil {
		return nil, err
	}
	walls, err := p.walls(ctx, view, site)
	if err != nil {
		return nil, err
	}
	process, job := &Process{limits: p.Limits, group: &cgroup.Group{}, tidy: func() {}}, p.Job
	if !p.NoSandbox {
		job.Confinement, process.Walls.Landlock = view.Confinement(p.Nested), sandbox.Landlock()
	}
	job.Protection = view.Protection
	site.Links.Equip(&job, site.Dir)
	if p.Image == "" { // an image brings its own PATH
		job.Env = slices.Concat(sandbox.LocalEnv(), job.Env)
	}
	job.Dir, job.Env = exact.String(site.Dir), append(slices.Clip(job.Env), "HOME="+home())
	process.Process, err = sandbox.Start(walls, job)
	if err != nil {
		return nil, container.Diagnose(err)
	}
	if p.Container {
		process.tidy = sync.OnceFunc(p.container(view, site).Started())
	}
	process.group, err = p.Limits.Enforce(process.Init)
	if err == nil && site.BeforeCommand != nil {
		err = site.BeforeCommand(process.Process)
	}
	if err != nil {
		process.Close()
		return nil, err
	}
	process.Walls.Limits = process.group.Method
	site.Links.Serve(ctx, process.Listeners)
	process.Go()
	return process, nil
}

func (p Plan) walls(ctx context.Context, view sandbox.View, site Site) (*exec.Cmd, error) {
	switch {
	case p.Container:
		return p.container(view, site).Command(ctx)
	case !p.NoSandbox:
		return view.Command()
	case os.Getuid() != 0:
		return nil, failure.Hint(errors.New("--no-sandbox is for root in the guest, and the guest does not run as root"),
			"add --image, or add user=root to the line for qubicle.Run in dom0's policy")
	}
	return view.OpenCommand()
}

func (p Plan) container(view sandbox.View, site Site) container.Spec {
	return container.Spec{Image: string(p.Image), View: view, NoSandbox: p.NoSandbox, Scratch: site.Scratch + "/root"}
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

// Close ends what still runs and waits until nothing is left of the walls.
func (p *Process) Close() {
	p.Process.Close()
	p.group.Close()
	p.tidy()
}

// Release is Close for a program that is about to exit: the kernel takes the
// namespaces down without us.
func (p *Process) Release() {
	if p.group.Method != "" {
		p.Close()
	}
}

// home is the path of the real home, so that toolchains find themselves.
func home() string {
	if dir := fsutil.Real(xdg.Home()); dir != "/" {
		return dir
	}
	return "/home/agent"
}

func (p Plan) view(site Site) (sandbox.View, error) {
	view := sandbox.View{Protection: site.Protection}
	for name, target := range map[string]string{"tmp": "/tmp", "home": home()} {
		if site.Scratch == "" {
			view.Add(sandbox.Scratch, "", target)
			continue
		}
		if err := os.MkdirAll(filepath.Join(site.Scratch, name), 0o700); err != nil {
			return view, err
		}
		view.Add(sandbox.Writable, filepath.Join(site.Scratch, name), target)
	}
	view.Mounts = append(view.Mounts, site.Mounts...)
	return p.WithPrograms(view)
}

// WithPrograms adds to view what the command may read of this machine besides
// the system: the profile's read_only, toolchains, and its own installation.
func (p Plan) WithPrograms(view sandbox.View) (sandbox.View, error) {
	for _, name := range p.ReadOnly {
		path := xdg.Expand(name)
		if _, err := os.Stat(path); err != nil {
			return view, failure.Hint(fmt.Errorf("read_only: %w", err), "it must exist on the machine that runs the command")
		}
		if fsutil.Within(home(), fsutil.Real(path)) {
			return view, failure.Hint(fmt.Errorf("read_only: %s holds the whole home folder", name), "name the folders that are needed")
		}
		if err := trust.CheckLinks(path); err != nil {
			return view, fmt.Errorf("read_only: %w", err)
		}
		if p.Image != "" {
			view.Add(sandbox.ReadOnly, path, path)
		} else {
			view.Expose(path)
		}
	}
	if p.Image == "" { // an image has its own programs
		if err := p.exposePrograms(&view); err != nil {
			return view, err
		}
	}
	for _, secret := range p.Secrets {
		view.Hide(secret)
	}
	// Whoever can read a lock file can take the lock.
	view.Hide(fsutil.Real(xdg.State()))
	return view, nil
}

func (p Plan) exposePrograms(view *sandbox.View) (err error) {
	view.ExposeToolchains()
	for _, argv := range [][]string{p.Job.Setup, p.Job.Argv} {
		if len(argv) > 0 && (filepath.IsAbs(argv[0]) || !strings.Contains(argv[0], "/")) {
			err = errors.Join(err, view.ExposeProgram(argv[0], sandbox.UserPath))
		}
	}
	return err
}
