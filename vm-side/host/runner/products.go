package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/setupcache"
)

// product is an image, or the result of a setup. A guest makes it once from a few of the
// project's files, and it is stored for the runs with the same key. That guest has by then been sent
// nothing else of the project, and has run only builds that the key covers, so not even one
// that an agent will later take over can change what is stored.
type product struct {
	key setupcache.Key
	// label says what an image is the image of.
	label string
	// result is nil until it has been made. inputs is then what to send for it.
	result *os.File
	inputs *project.Bundle
}

// findProduct looks up the product of the files that match patterns, and also returns their number.
func (c *cargo) findProduct(ctx context.Context, key setupcache.Key, patterns []string, name string) (p *product, count int, err error) {
	key.Project, key.Profile = exact.String(c.plan.Project.Root), c.plan.Settings.Name
	key.Inputs, count, err = c.project.Select(patterns)
	if err != nil {
		return nil, 0, err
	}
	p = &product{key: key, result: key.Open()}
	if p.result == nil {
		p.inputs, err = project.Repack(ctx, filepath.Join(c.scratch, name), c.project.Store, runproto.Manifest{Format: c.project.Format, Tree: key.Inputs})
	}
	return p, count, err
}

func (c *cargo) storeProduct(p *product) func(io.Reader) error {
	return func(untrustedResult io.Reader) (err error) {
		// Each entry of an archive has a header, and padding.
		p.result, err = p.key.Store(untrustedResult, c.request.Limits.Size+2048*int64(c.request.Limits.Files))
		if err != nil {
			return fmt.Errorf("its result cannot be stored: %w", err)
		}
		return nil
	}
}

// explainFailure gives a call.Failed the name of what failed, and a cure.
func (c *cargo) explainFailure(err error, name, cure string) error {
	failed, ok := errors.AsType[call.Failed](err)
	if !ok {
		return err
	}
	untrustedExit := failed.UntrustedExit
	problem := cmp.Or(untrusted.Text(untrusted.Clip(untrustedExit.Problem, 4000)), fmt.Sprintf("%s exited with status %d", name, untrustedExit.Status))
	for _, destination := range broker.CheckDenied(untrustedExit.Denied) {
		problem += "\ndenied " + broker.DescribeDenied(destination, c.plan.Settings.Name)
	}
	return failure.Hint(errors.New(problem), "the command did not run; %s", cure)
}

// findSetup looks the result of the profile's setup up, if that is stored.
func (c *cargo) findSetup(ctx context.Context) (err error) {
	profile, command := c.plan.Settings, c.request.Plan.Command
	if len(profile.SetupInputs) == 0 || len(profile.Setup) == 0 {
		return nil
	}
	key := setupcache.Key{Subfolder: c.request.Subfolder, Plan: c.request.Plan}
	// Each terminal, and each run of a group, must not need its own result.
	key.Plan.FromPath = nil
	key.Plan.Command = runproto.Command{Setup: command.Setup, Env: process.EnvWithout(command.Env, plan.IndexVariable), Files: slices.Clone(command.Files)}
	slices.SortStableFunc(key.Plan.Command.Files, func(a, b runproto.File) int { return cmp.Compare(a.Path, b.Path) })
	key.Plan.Borrowed, key.Plan.Secrets, key.Plan.Sidecars, key.Plan.Resources = nil, nil, nil, runproto.Resources{}
	key.Place, err = c.plan.Placement.IdentifyPrograms(ctx, c.request.Plan, c.plan.Project.Root)
	if err != nil {
		return err
	}
	for _, kind := range slices.Sorted(maps.Keys(profile.Gateway.Registry)) { // those decide which versions it installs
		key.Place = append(key.Place, fmt.Sprint(kind, profile.Gateway.Registry[kind]))
	}
	setup, count, err := c.findProduct(ctx, key, config.Strings(profile.SetupInputs), "setup")
	if err != nil {
		return err
	}
	c.setup = setup
	if name := untrusted.Shell(command.Setup...); setup.result != nil {
		c.request.CachedSetup = runproto.SetupStored
		c.console.Say("using the stored result of %s; qubicle drop --caches makes it run again", name)
	} else {
		c.request.CachedSetup = runproto.SetupNeeded
		c.console.Say("running %s with only the files in setup_inputs (%d), to store its result", name, count)
	}
	return nil
}

func (c *cargo) provideSetup(ctx context.Context, guest call.Provisions) error {
	if c.setup.result != nil {
		return nil
	}
	command := c.setup.key.Plan.Command
	op := runproto.Operation{Kind: runproto.OperationSetup, Tree: c.setup.key.Inputs, Env: command.Env}
	err := guest.SetUp(ctx, op, c.setup.inputs.Send, c.storeProduct(c.setup))
	return c.explainFailure(err, untrusted.Shell(command.Setup...), "the setup sees only the files in setup_inputs, so add any that it lacks")
}

// findImages reads the dev container from the snapshot, completes the request with it, and looks its images up.
func (c *cargo) findImages(ctx context.Context) error {
	profile, plan := c.plan.Settings, &c.request.Plan
	if !profile.Devcontainer {
		return nil
	}
	found, err := devcontainer.Read(ctx, c.project.Store, c.project.Tree, profile.DevcontainerName, filepath.Base(c.plan.Project.Root))
	if err != nil {
		return err
	}
	for _, notice := range found.Notices {
		c.console.Say("%s", notice)
	}
	place, err := c.plan.Placement.IdentifyImages(ctx, profile)
	if err != nil {
		return err
	}
	// A build may take its guest over, and so shape the images after it. Each key has the names of those before it.
	add := func(label string, image devcontainer.Image) (exact.String, error) {
		image.Recipe.Local = config.Strings(profile.LocalImages)
		p, _, err := c.findProduct(ctx, setupcache.Key{Recipe: &image.Recipe, Place: place}, image.Inputs, "image-"+strconv.Itoa(len(c.images)))
		if err != nil {
			return "", err
		}
		p.label, c.images, place = label, append(c.images, p), append(slices.Clip(place), p.key.ImageName())
		c.request.Images++
		return exact.String(p.key.ImageName()), nil
	}
	for _, service := range found.Services {
		name := service.Sidecar.Name
		if _, inProfile := profile.Sidecars[name]; inProfile {
			c.console.Say("the profile's sidecar %s takes the place of that service", name)
			continue
		}
		service.Sidecar.Image, err = add("the service "+name, service.Image)
		if err != nil {
			return err
		}
		plan.Sidecars = append(slices.Clip(plan.Sidecars), service.Sidecar)
	}
	plan.Devcontainer = &found.Settings
	if found.Settings.StartsThere && !c.plan.IsCheck && filepath.Clean(string(c.request.Subfolder)) == "." {
		c.request.Subfolder = exact.String(filepath.Clean(found.Settings.Subfolder))
	}
	plan.Image, err = add("the dev container", found.Image) // it changes most often, so it comes last
	return err
}

// provideImage has the guest build an image if none is stored, and then load it.
func (c *cargo) provideImage(ctx context.Context, guest call.Provisions, image *product) error {
	isNew := image.result == nil
	if isNew {
		c.console.Say("building the image of %s", image.label)
		op := runproto.Operation{Kind: runproto.OperationBuild, Tree: image.key.Inputs, Recipe: image.key.Recipe}
		if err := guest.Produce(ctx, op, image.inputs.Send, c.storeProduct(image)); err != nil {
			const cure = "a build reaches only the hosts that the gateway allows, and of your own images only those in local_images"
			return fmt.Errorf("cannot build the image of %s: %w", image.label, c.explainFailure(err, "the build", cure))
		}
	}
	defer image.result.Close()
	if err := guest.Load(ctx, runproto.Operation{Kind: runproto.OperationLoad, Image: image.key.ImageName(), Force: isNew}, whole(image.result)); err != nil {
		return failure.Hint(fmt.Errorf("cannot load the image of %s: %w", image.label, err), "qubicle drop --caches has it built again")
	}
	return nil
}
