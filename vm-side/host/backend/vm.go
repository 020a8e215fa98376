package backend

import (
	"context"
	"errors"
	"path/filepath"

	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend/microvm"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/launch"
)

// vmBackend boots a QEMU microVM.
type vmBackend struct{}

func (vmBackend) Check(r Request) error {
	_, err := microvm.Check(r.Profile)
	return errors.Join(err, checkLinks(string(r.Plan.Image), string(r.Profile.VM.Kernel), string(r.Profile.VM.Disk)))
}

func (vmBackend) Start(ctx context.Context, r Request) (Guest, error) {
	shown, toolchainFiles, err := launch.Plan(*r.Plan).WithPrograms(sandbox.View{Project: r.Project})
	if err != nil {
		return nil, err
	}
	if r.Profile.VM.Disk == "" {
		r.Plan.Command.Files = append(toolchainFiles, r.Plan.Command.Files...)
	}
	switch image := string(r.Plan.Image); {
	case image == "" || r.Profile.VM.Disk != "": // a disk brings its own images
	case container.IsFolder(image):
		shown.Expose(xdg.Expand(image))
	default:
		archive := filepath.Join(r.Scratch, "image.tar")
		if err := container.Save(ctx, image, archive); err != nil {
			return nil, err
		}
		shown.Add(sandbox.ReadOnly, archive, runproto.VMImageArchive)
	}
	cmd, err := microvm.Command(r.Profile, shown, microvm.Needs{Root: r.Plan.NoSandbox && !r.Plan.Container, Podman: r.Plan.Container})
	if err != nil {
		return nil, err
	}
	r.Plan.Resources.Memory = 0 // the size of the machine enforces it
	return startChild(cmd, r)
}
