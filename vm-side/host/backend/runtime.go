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

// resolveRuntime is for a container whose runtime has its own kernel. The whole guest runs in
// the container, and the call is its stdin and stdout.
func resolveRuntime(r Request, p *Placement) error {
	if r.Profile.Devcontainer || len(r.Plan.Sidecars) > 0 {
		return failure.Hint(fmt.Errorf("the runtime %s runs no dev container and no sidecar", r.Plan.Runtime), "take runtime out of the profile, and use --layer vm")
	}
	p.sendFolders()
	p.Plan.Bare = true
	plan := launch.Plan(p.Plan)
	plan.NoToolchains = true // they would not find themselves in another home
	view, found, err := plan.WithPrograms(sandbox.View{Project: r.Project})
	p.Plan.Container, p.Plan.Resources, p.Plan.Command.Brought = false, runproto.Resources{}, found.Brought
	p.Start = func(ctx context.Context, site Site) (Guest, error) { return startRuntime(ctx, r, site, view) }
	return err
}

func startRuntime(ctx context.Context, r Request, site Site, view sandbox.View) (Guest, error) {
	plan := launch.Plan(r.Plan)
	spec := container.Spec{Engine: container.EngineOf(r.Plan), Root: true, Limits: plan.Limits(), Scratch: filepath.Join(site.Scratch, "container")}
	image, err := spec.Engine.Find(ctx, string(plan.Image))
	if err != nil {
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
	guest := &runtimeGuest{childGuest: childGuest{client}, spec: spec, group: &cgroup.Group{}}
	if !spec.Engine.Docker {
		guest.group, err = spec.Limits.Enforce(client.Pid())
	}
	if err == nil {
		_, err = client.Write([]byte("\n"))
	}
	if err != nil {
		guest.End(false)
		return nil, err
	}
	return guest, nil
}

type runtimeGuest struct {
	childGuest
	spec container.Spec
	// id is the container's, once it has answered.
	id    string
	group *cgroup.Group
}

// Connect also reads the limits back, because an engine or a runtime may have moved the container.
func (g *runtimeGuest) Connect(ctx context.Context, timeout time.Duration) (runproto.Isolation, error) {
	isolation, err := g.childGuest.Connect(ctx, timeout)
	isolation.Boundary = "runtime " + filepath.Base(g.spec.Engine.Runtime)
	id, _ := os.ReadFile(g.spec.IDFile()) // it is missing if the container was never made
	g.id = string(id)
	if err != nil || g.spec.Limits == (cgroup.Limits{}) {
		return isolation, err
	}
	pid, err := g.spec.Engine.Pid(ctx, g.id)
	if err != nil {
		return isolation, fmt.Errorf("cannot read the container's limits back: %w", err)
	}
	checked, err := g.spec.Limits.Check(pid, g.spec.Engine.String())
	isolation.Limits = cmp.Or(g.group.Method, checked.Method)
	return isolation, err
}

// End gives the guest no time to clean up, because the engine does that.
func (g *runtimeGuest) End(bool) {
	if !g.Wait(abortTimeout).Exited() && g.id != "" {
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
