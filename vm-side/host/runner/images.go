package runner

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/setupcache"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/container"
)

// cachedImage is an image of a dev container. It is built and stored as a cachedSetup is.
type cachedImage struct {
	cachedSetup
	// label says what it is the image of.
	label string
}

// findImages reads the dev container from the snapshot, completes the plan with it, and looks its images up.
func (r *Runner) findImages(ctx context.Context) (images []*cachedImage, err error) {
	if !r.Profile.Devcontainer {
		return nil, nil
	}
	c, err := devcontainer.Read(ctx, r.bundle.Store, r.bundle.Tree)
	if err != nil {
		return nil, err
	}
	for _, notice := range c.Notices {
		r.Console.Say("%s", notice)
	}
	place, err := r.describeLocalImages(ctx)
	if err != nil {
		return nil, err
	}
	// A build may take its guest over, and so shape the images after it. Each key has the names of those before it.
	add := func(label string, image devcontainer.Image) (exact.String, error) {
		found, err := r.findImage(ctx, image, place, filepath.Join(r.run.Scratch(), "image-"+strconv.Itoa(len(images))))
		if err != nil {
			return "", err
		}
		found.label, images, place = label, append(images, found), append(slices.Clip(place), found.key.ImageName())
		return exact.String(found.key.ImageName()), nil
	}
	for _, service := range c.Services {
		name := service.Sidecar.Name
		if _, inProfile := r.Profile.Sidecars[name]; inProfile {
			r.Console.Say("the profile's sidecar %s takes the place of that service", name)
			continue
		}
		service.Sidecar.Image, err = add("the service "+name, service.Image)
		if err != nil {
			return nil, err
		}
		r.plan.Sidecars = append(r.plan.Sidecars, service.Sidecar)
	}
	r.plan.Devcontainer = &c.Settings
	r.plan.Image, err = add("the dev container", c.Image) // it changes most often, so it comes last
	return images, err
}

func (r *Runner) findImage(ctx context.Context, image devcontainer.Image, place exact.List, dir string) (_ *cachedImage, err error) {
	image.Recipe.Local = config.Strings(r.Profile.LocalImages)
	key := setupcache.Key{Project: exact.String(r.Project.Root), Profile: r.Profile.Name, Recipe: &image.Recipe, Place: place}
	key.Inputs, _, err = r.bundle.Select(image.Inputs)
	if err != nil {
		return nil, err
	}
	found := &cachedImage{cachedSetup: cachedSetup{key: key, result: key.Open()}}
	if found.result == nil {
		found.inputs, err = project.Repack(ctx, dir, r.bundle.Store, runproto.Manifest{Format: r.bundle.Format, Tree: key.Inputs})
	}
	return found, err
}

// describeLocalImages identifies the images that a build may use, as far as the caller can tell. An
// image that a weaker layer has built is not used in a stronger one.
func (r *Runner) describeLocalImages(ctx context.Context) (exact.List, error) {
	place := exact.List{string(r.layer.Name)}
	if r.layer.OtherQubes || r.layer.OwnKernel && r.Profile.VM.Disk != "" {
		return append(place, string(r.Profile.DispVM), string(r.Profile.VM.Disk)), nil
	}
	for _, name := range r.Profile.LocalImages {
		image, err := container.EngineOf(r.plan).Find(ctx, string(name))
		if err != nil {
			return nil, r.Profile.ErrorAt(err, "local_images")
		}
		place = append(place, image.ID)
	}
	return place, nil
}

// provideImage has the guest build an image if none is stored, and then load it. Like a
// setup, a build comes before the guest has the project.
func (c *call) provideImage(ctx context.Context, image *cachedImage) error {
	isNew := image.result == nil
	if isNew {
		c.Console.Say("building the image of %s", image.label)
		op := runproto.Operation{Kind: runproto.OperationBuild, Tree: image.key.Inputs, Recipe: image.key.Recipe}
		if err := c.produce(ctx, op, &image.cachedSetup); err != nil {
			return fmt.Errorf("cannot build the image of %s: %w", image.label, err)
		}
	}
	defer image.result.Close()
	if err := c.loadImage(ctx, runproto.Operation{Kind: runproto.OperationLoad, Image: image.key.ImageName(), Force: isNew}, image.result); err != nil {
		return failure.Hint(fmt.Errorf("cannot load the image of %s: %w", image.label, err), "qubicle drop --caches has it built again")
	}
	return nil
}

func (c *call) loadImage(ctx context.Context, op runproto.Operation, archive *os.File) error {
	stream, err := c.openStream(ctx, op)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer time.AfterFunc(transferTimeout, func() { _ = stream.Reset() }).Stop()
	watched := Watched{stream, transferTimeout} // the engine unpacks the image in silence
	untrustedReply, err := watched.ReadReply()
	if err != nil {
		return err
	}
	if untrustedReply.Unchanged {
		return stream.CloseWrite()
	}
	meter := terminal.StartMeter(c.Console.Progress, "loading the image", fileSize(archive))
	defer meter.Stop()
	if err := sendFile(io.MultiWriter(watched, meter), archive); err != nil {
		return err
	}
	if err := stream.CloseWrite(); err != nil {
		return err
	}
	_, err = watched.ReadReply()
	return err
}
