package backend

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend/microvm"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/launch"
)

// vmBackend boots a QEMU microVM.
type vmBackend struct{}

func (vmBackend) Check(r Request) error {
	_, err := microvm.Check(r.Profile)
	return errors.Join(err, r.checkOwnMachine(), checkLinks(string(r.Plan.Image), string(r.Profile.VM.Kernel), string(r.Profile.VM.Disk)))
}

func (vmBackend) Start(ctx context.Context, r Request) (Guest, error) {
	plan := launch.Plan(*r.Plan)
	plan.NoToolchains = r.Plan.Container && r.Profile.Devcontainer
	shown, found, err := plan.WithPrograms(sandbox.View{Project: r.Project})
	if err == nil && r.Plan.Container && r.Plan.Command.AgentProgram != "" { // for the guest to bring into its container
		err = shown.ExposeProgram(string(r.Plan.Command.AgentProgram), sandbox.UserPath)
	}
	if err == nil && r.Plan.Docker {
		err = errors.Join(shown.ExposeProgram("dockerd", sandbox.UserPath), shown.ExposeProgram("docker", sandbox.UserPath))
	}
	if err == nil && r.Profile.VM.Disk == "" { // a disk brings its own programs and images
		r.Plan.Command.Files = append(found.Files, r.Plan.Command.Files...)
		private.Report(r.say, shown.HidePrivate(nil, true), "read_only")
		err = shown.CheckHidden()
	}
	if err == nil && r.Profile.VM.Disk == "" {
		err = shareImages(ctx, r, &shown)
	}
	if err != nil {
		return nil, err
	}
	r.Plan.Search = runproto.SearchNothing
	cmd, err := microvm.Command(r.Profile, shown, microvm.Needs{Root: r.Plan.NoSandbox && !r.Plan.Container, Podman: r.Plan.Container})
	if err != nil {
		return nil, err
	}
	r.Plan.Resources.Memory = 0 // the size of the machine enforces it
	return startChild(cmd, r)
}

// shareImages shows the VM the local images that the run may use.
func shareImages(ctx context.Context, r Request, shown *sandbox.View) error {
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
	archive := filepath.Join(r.Scratch, "image.tar")
	shown.Add(sandbox.ReadOnly, archive, runproto.VMImageArchive)
	return container.EngineOf(*r.Plan).Save(ctx, slices.Compact(slices.Sorted(slices.Values(names))), archive)
}
