package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/launch"
)

// runtimeBackend is the container layer with a runtime that has its own kernel. The whole
// guest runs in the container, and the call is its stdin and stdout.
type runtimeBackend struct{}

func (runtimeBackend) Check(r Request) error {
	p := r.Plan
	if r.Profile.Devcontainer || len(p.Sidecars) > 0 {
		return failure.Hint(fmt.Errorf("the runtime %s runs no dev container and no sidecar", p.Runtime), "take runtime out of the profile, and use --layer vm")
	}
	return localBackend{}.Check(r)
}

func (runtimeBackend) Start(ctx context.Context, r Request) (Guest, error) {
	plan := launch.Plan(*r.Plan)
	plan.NoToolchains = true // they would not find themselves in another home
	spec := container.Spec{Engine: container.EngineOf(*r.Plan), Root: true, Limits: plan.Limits(), Scratch: filepath.Join(r.Scratch, "container")}
	view, found, viewErr := plan.WithPrograms(sandbox.View{Project: r.Project})
	image, err := spec.Engine.Find(ctx, string(plan.Image))
	if err := cmp.Or(viewErr, err); err != nil {
		return nil, err
	}
	private.Report(r.say, view.HidePrivate(nil, plan.Image == ""), "read_only")
	if err := view.CheckHidden(); err != nil {
		return nil, err
	}
	spec.View, spec.Image = view, image
	if i := slices.IndexFunc(view.Mounts, func(m sandbox.Mount) bool { return fsutil.Overlap(m.Target, runproto.BareHome) }); i >= 0 {
		return nil, fmt.Errorf("cannot show %s, because the command's home is %s", view.Mounts[i].Target, runproto.BareHome)
	}
	options := []string{"--user=0:0", "--security-opt=no-new-privileges"}
	if plan.NoSandbox {
		options = container.RootOptions()
	}
	for _, dir := range []string{runproto.Workspace, runproto.BareHome, "/tmp", "/var/tmp"} { // the engine removes these with the container
		options = append(options, "--volume="+dir)
	}
	for _, entry := range append(r.call().Environ(), "HOME="+runproto.BareHome, "TMPDIR=/var/tmp") {
		options = append(options, "--env="+entry)
	}
	if !spec.Engine.Docker { // the runtime then starts in Podman's own cgroup
		options = append(options, "--cgroups=no-conmon")
	}
	if !spec.Engine.Docker && filepath.Base(plan.Runtime) == "runsc" { // which cannot manage either without root
		options = append(options, "--runtime-flag=ignore-cgroups", "--runtime-flag=network=none")
	}
	if err := os.MkdirAll(spec.Scratch, 0o700); err != nil {
		return nil, err
	}
	cmd, err := spec.Command(ctx, append(options, "--interactive", "--cidfile="+spec.IDFile()), []string{sandbox.Guest, "serve", runproto.Service})
	if err != nil {
		return nil, err
	}
	// The shell waits for a line, so that the limits are in force before the engine starts.
	gated := exec.Command("sh", append([]string{"-c", `read -r go && exec "$@"`, "sh"}, cmd.Args...)...)
	gated.Dir, gated.Env = "/", private.WithoutKeys(os.Environ())
	client, err := dial.Child(gated, r.call())
	if err != nil {
		return nil, err
	}
	guest := &runtimeGuest{childGuest: childGuest{client}, spec: spec, isolation: r.Isolation, group: &cgroup.Group{}}
	if !spec.Engine.Docker {
		guest.group, err = spec.Limits.Enforce(client.Pid())
	}
	if err == nil {
		_, err = client.Write([]byte("\n"))
	}
	if err != nil {
		guest.Kill()
		return nil, err
	}
	r.Isolation.Boundary = "runtime " + filepath.Base(plan.Runtime)
	r.Plan.Container, r.Plan.Resources, r.Plan.Command.Brought = false, runproto.Resources{}, found.Brought
	return guest, nil
}

type runtimeGuest struct {
	childGuest
	spec container.Spec
	// id is the container's, once it has answered.
	id        string
	isolation *runproto.Isolation
	group     *cgroup.Group
}

// Greet also reads the limits back, because an engine or a runtime may have moved the container.
func (g *runtimeGuest) Greet(ctx context.Context, version int, timeout time.Duration) error {
	err := g.childGuest.Greet(ctx, version, timeout)
	id, _ := os.ReadFile(g.spec.IDFile()) // it is missing if the container was never made
	g.id = string(id)
	if err != nil || g.spec.Limits == (cgroup.Limits{}) {
		return err
	}
	pid, err := g.spec.Engine.Pid(ctx, g.id)
	if err != nil {
		return fmt.Errorf("cannot read the container's limits back: %w", err)
	}
	checked, err := g.spec.Limits.Check(pid, g.spec.Engine.String())
	g.isolation.Limits = cmp.Or(g.group.Method, checked.Method)
	return err
}

func (g *runtimeGuest) Wait() { g.Kill() }

// Kill gives the guest no time to clean up, because the engine does that.
func (g *runtimeGuest) Kill() {
	if !g.Client.Wait(abortTimeout).Exited() && g.id != "" {
		g.spec.Engine.Remove(g.id)
	}
	g.group.Close()
}

func (g *runtimeGuest) Explain() error {
	err := g.childGuest.Explain()
	if g.group.OutOfMemory() {
		err = errors.Join(failure.Hint(errors.New("it was killed at the memory limit"), "raise memory in the profile"), err)
	}
	return err
}
