package backend

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend/microvm"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/launch"
)

// resolveVM plans a QEMU microVM.
func resolveVM(r Request, p *Placement) error {
	_, err := microvm.Check(r.Profile)
	if err := errors.Join(err, r.checkOwnMachine(), checkLinks(string(r.Plan.Image), string(r.Profile.VM.Kernel), string(r.Profile.VM.Disk))); err != nil {
		return err
	}
	p.sendFolders()
	plan := launch.Plan(p.Plan)
	plan.NoToolchains = r.Plan.Container && r.Profile.Devcontainer
	shown, found, err := plan.WithPrograms(sandbox.View{Project: r.Project})
	if err == nil && r.Plan.Container && r.Plan.Command.AgentProgram != "" { // for the guest to bring into its container
		err = shown.ExposeProgram(string(r.Plan.Command.AgentProgram), sandbox.UserPath)
	}
	if err == nil && r.Plan.Docker {
		err = errors.Join(shown.ExposeProgram("dockerd", sandbox.UserPath), shown.ExposeProgram("docker", sandbox.UserPath))
	}
	if disk := r.Profile.VM.Disk; disk != "" { // which brings its own programs and images
		p.machine = exact.List{string(disk)}
	} else {
		p.Plan.Command.Files, p.Plan.FromPath = append(found.Files, p.Plan.Command.Files...), &found.FromPath
	}
	p.Plan.Search = runproto.SearchNothing
	p.Plan.Resources.Memory = 0 // the size of the machine enforces it
	p.Start = func(ctx context.Context, site Site) (Guest, error) { return startVM(ctx, r, site, shown) }
	return err
}

func startVM(ctx context.Context, r Request, site Site, shown sandbox.View) (Guest, error) {
	if r.Profile.VM.Disk == "" {
		private.Report(r.say, shown.HidePrivate(nil, true), "read_only")
		if err := shown.CheckHidden(); err != nil {
			return nil, err
		}
		if err := shareImages(ctx, r, site, &shown); err != nil {
			return nil, err
		}
	}
	cmd, err := microvm.Command(r.Profile, shown, microvm.Needs{Root: r.Plan.NoSandbox && !r.Plan.Container, Podman: r.Plan.Container})
	if err != nil {
		return nil, err
	}
	client, err := dial.Child(cmd, r.call())
	if err != nil {
		return nil, err
	}
	return vmGuest{childGuest{client}}, nil
}

type vmGuest struct{ childGuest }

// Connect says how far a silent machine has come.
func (g vmGuest) Connect(ctx context.Context, timeout time.Duration) (runproto.Isolation, error) {
	began := time.Now()
	isolation, err := g.childGuest.Connect(ctx, timeout)
	if err != nil && ctx.Err() == nil && time.Since(began) >= timeout && !strings.Contains(g.Stderr(), runproto.VMBooted) {
		err = errors.Join(failure.Hint(errors.New("QEMU has started, but the machine's kernel has not reached its first program"), "%s", microvm.BootCure), err)
	}
	return isolation, err
}

// shareImages shows the VM the local images that the run may use.
func shareImages(ctx context.Context, r Request, site Site, shown *sandbox.View) error {
	var names []string
	if r.Profile.Devcontainer {
		names = config.Strings(r.Profile.LocalImages)
	}
	for _, sidecar := range r.Plan.Sidecars {
		names = append(names, string(sidecar.Image))
	}
	if image := string(r.Plan.Image); container.IsFolder(image) {
		shown.Expose(xdg.Expand(image))
	} else if image != "" {
		names = append(names, image)
	}
	if len(names) == 0 {
		return nil
	}
	archive := filepath.Join(site.Scratch, "image.tar")
	shown.Add(sandbox.ReadOnly, archive, runproto.VMImageArchive)
	return container.EngineOf(r.Plan).Save(ctx, slices.Compact(slices.Sorted(slices.Values(names))), archive)
}
