// Package devcontainer asks a sandbox for the recipes and settings of a project's dev container, and
// checks the reply. The agent may have written the files, so only package devfiles parses them, in that sandbox.
package devcontainer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox"
)

// ReadCommand is the argument that calls devfiles.Serve. The store's format and the last three arguments of Read follow it.
const ReadCommand = "_devcontainer"

// StoreInside is where the sandbox has the store.
const StoreInside = "/run/store"

const (
	// MaxInputs bounds the work of matching. A Dockerfile with more gets its whole context.
	MaxInputs = 200
	// MaxPattern is the length of the longest input.
	MaxPattern = 1024

	maxResult   = 8 << 20
	maxServices = 16
	maxNames    = 100
	readTimeout = time.Minute
)

// Config is what a project's files ask for.
type Config struct {
	Image    Image
	Settings runproto.Devcontainer
	// Services are the other services of a Compose file, in the order in which they start.
	Services []Service
	// Notices name all that was skipped.
	Notices []string
}

// Image is a recipe, and the patterns of the only files that its build may see.
type Image struct {
	Recipe runproto.Recipe
	Inputs []string
}

// Service is a sidecar that has no Image yet.
type Service struct {
	Sidecar runproto.Sidecar
	Image   Image
}

// Read reads the chosen dev container of a tree, as Locate finds it. project is the name of the tree's folder.
func Read(ctx context.Context, store git.Store, tree, chosen, project string) (Config, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, errors.New("reading the dev container's files took too long"))
	defer cancel()
	var view sandbox.View
	view.Add(sandbox.ReadOnly, store.Dir, StoreInside)
	job := sandbox.Job{Argv: []string{sandbox.Guest, ReadCommand, string(store.Format), tree, chosen, project}}
	var untrustedOutput limitedBuffer
	var untrustedConfig Config
	if err := view.RunTool(ctx, job, nil, &untrustedOutput); err != nil {
		return Config{}, err
	}
	if err := frame.Read(&untrustedOutput.buffer, maxResult, &untrustedConfig); err != nil {
		return Config{}, err
	}
	return check(untrustedConfig)
}

type limitedBuffer struct{ buffer bytes.Buffer }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.buffer.Len()+len(p) > maxResult {
		return 0, fmt.Errorf("the dev container's settings are larger than %s", config.Size(maxResult))
	}
	return b.buffer.Write(p)
}

// check covers all that is used outside a container: names, counts and text for the user.
func check(untrustedConfig Config) (Config, error) {
	if len(untrustedConfig.Services) > maxServices {
		return Config{}, fmt.Errorf("the dev container has more than %d other services; list some of them in runServices", maxServices)
	}
	settings := untrustedConfig.Settings
	if settings.Folder != "" && !CanHoldProject(settings.Folder) || !filepath.IsLocal("./"+settings.Subfolder) {
		return Config{}, fmt.Errorf("the project cannot be at %.200q in a dev container", settings.Folder)
	}
	if len(settings.Hosts) > maxNames {
		return Config{}, fmt.Errorf("the dev container's services have more than %d other names", maxNames)
	}
	for _, name := range settings.Hosts {
		if len(name) > 253 || slices.ContainsFunc(strings.Split(name, "."), func(label string) bool { return !config.IsHostLabel(label) }) {
			return Config{}, fmt.Errorf("%.80q cannot be a name of a service here: use letters, digits, dots, _ and -", name)
		}
	}
	images := []Image{untrustedConfig.Image}
	for _, s := range untrustedConfig.Services {
		if !config.IsHostLabel(s.Sidecar.Name) {
			return Config{}, fmt.Errorf("%.80q cannot name a service here: use letters, digits, _ and -", s.Sidecar.Name)
		}
		images = append(images, s.Image)
	}
	for _, image := range images {
		if len(image.Inputs) > 2*MaxInputs || slices.ContainsFunc(image.Inputs, func(pattern string) bool { return len(pattern) > MaxPattern }) {
			return Config{}, fmt.Errorf("an image of the dev container has more than %d features and volumes, or a path of more than %d bytes", MaxInputs, MaxPattern)
		}
	}
	checked := untrustedConfig
	checked.Notices = nil
	for _, notice := range untrustedConfig.Notices[:min(len(untrustedConfig.Notices), 2*maxServices)] {
		checked.Notices = append(checked.Notices, untrusted.Line(untrusted.Clip(notice, 2000)))
	}
	return checked, nil
}
