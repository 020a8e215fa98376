package container

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/sandbox"
)

// The images that we add to an engine have no tag, and these labels.
const (
	nameLabel   = "qubicle.image"
	filterLabel = "qubicle.filter"
	configLabel = "qubicle.config"
)

// maxImageAge is that of the caller's archives, after which no run asks for an image.
const maxImageAge = "336h"

// Image is a root file system. It is this machine's system if it has neither ID nor Folder.
type Image struct {
	ID, Folder string
	Config     runproto.ImageConfig
}

// IsFolder reports whether image names a root folder.
func IsFolder(image string) bool {
	return strings.HasPrefix(image, "/") || strings.HasPrefix(image, "~/")
}

// Find looks up a local image, a built one or a root folder. An empty name is this machine's system.
func (e Engine) Find(ctx context.Context, name string) (image Image, err error) {
	switch {
	case name == "":
		return image, e.Available()
	case IsFolder(name) && e.Docker:
		return image, failure.Hint(errors.New("a root folder cannot be run with Docker"), "make an image of it with docker import")
	case IsFolder(name):
		image.Folder = xdg.Expand(name)
		if _, err := os.Stat(image.Folder + "/"); err != nil { // with the slash, a file gives ENOTDIR
			return image, failure.Hint(fmt.Errorf("cannot use the root folder %s: %w", untrusted.Name(image.Folder), errors.Unwrap(err)),
				"it must be an unpacked root file system on the machine that runs the command")
		}
		return image, e.Available()
	case runproto.IsBuilt(name):
		return e.findBuilt(ctx, name)
	}
	if err := e.Available(); err != nil {
		return image, err
	}
	image, err = e.inspect(ctx, name)
	if err != nil {
		return image, failure.Hint(fmt.Errorf("cannot use the image %s: %w", untrusted.Name(name), err),
			"qubicle downloads nothing; %s pull or %[1]s load it on the machine that runs the command", e)
	}
	return image, nil
}

// FindQuickly is Find for a caller that needs no Config of a local image, and will call Find if the start fails.
func (e Engine) FindQuickly(ctx context.Context, name string) (Image, error) {
	go func() { _, _ = portableBubblewrap() }() // it keeps its result
	// What follows the name of a transport, as in oci-archive:/path, is of no use without a slash or a colon.
	if _, rest, _ := strings.Cut(name, ":"); config.IsImage(name) && !strings.ContainsAny(rest, "/:") {
		return Image{ID: name}, e.Available()
	}
	return e.Find(ctx, name)
}

// inspect gives the ID, by which an image is run, so that Podman cannot read its name as an archive or a registry.
func (e Engine) inspect(ctx context.Context, name string) (image Image, err error) {
	out, err := e.output(ctx, nil, "image", "inspect", "--format={{.Id}} {{json .Config}}", "--", name)
	if err != nil {
		return image, err
	}
	id, untrustedConfig, _ := strings.Cut(out, " ")
	image.ID = id
	err = json.Unmarshal([]byte(untrustedConfig), &image.Config)
	return image, err
}

// Has reports whether the engine has a built image, by its name from Filter.Name.
func (e Engine) Has(ctx context.Context, name string) bool {
	return len(e.labelled(ctx, filterLabel+"="+name)) > 0
}

// labelled returns the IDs of the images with a label, newest first. After an error there are none.
// It takes only one label, because Podman 4 finds the images that have any of several.
func (e Engine) labelled(ctx context.Context, label string) []string {
	out, _ := e.output(ctx, nil, "images", "--quiet", "--no-trunc", "--filter=dangling=true", "--filter=label="+label)
	return strings.Fields(out)
}

func (e Engine) findBuilt(ctx context.Context, name string) (Image, error) {
	ids := e.labelled(ctx, filterLabel+"="+name)
	if len(ids) == 0 {
		return Image{}, failure.Hint(errors.New("the built image has been removed"), "run the command again")
	}
	image, err := e.inspect(ctx, ids[0])
	if err != nil {
		return image, err
	}
	untrustedConfig, err := base64.RawURLEncoding.DecodeString(image.Config.Labels[configLabel])
	image.Config = runproto.ImageConfig{}
	err = errors.Join(err, json.Unmarshal(untrustedConfig, &image.Config))
	return image, err
}

// Load adds a built image under filter's name for it. The engine gets only a tar of files, from
// which it takes no name and no setting.
func (e Engine) Load(ctx context.Context, image string, filter Filter, untrustedArchive io.Reader) error {
	untrustedConfig, err := frame.ReadBytes(untrustedArchive, runproto.MaxImageConfig)
	if err != nil {
		return err
	}
	_, _ = e.output(ctx, nil, "image", "prune", "--force", "--filter=label="+nameLabel, "--filter=until="+maxImageAge) // the next Load tries again
	args := []string{"import"}
	for _, label := range []string{nameLabel + "=" + image, filterLabel + "=" + filter.Name(image), configLabel + "=" + base64.RawURLEncoding.EncodeToString(untrustedConfig)} {
		args = append(args, "--change=LABEL "+label)
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	filtered, w := io.Pipe()
	defer filtered.Close()
	go func() {
		if err := filter.copy(w, untrustedArchive); err != nil {
			abort(err)
			_, _ = w.Write(bytes.Repeat([]byte("invalid "), 128)) // so that the engine cannot take the part before it for an image
		}
		w.Close()
	}()
	_, err = e.output(ctx, filtered, append(args, "-")...)
	return cmp.Or(context.Cause(ctx), err)
}

// DropBuilt removes the built image with this name, or all of them if it is empty. It returns how
// many it has removed, which are those that no container uses.
func (e Engine) DropBuilt(ctx context.Context, name string) (count int) {
	for _, id := range e.labelled(ctx, strings.TrimSuffix(nameLabel+"="+name, "=")) {
		if _, err := e.output(ctx, nil, "rmi", "--", id); err == nil {
			count++
		}
	}
	return count
}

// systemImage returns an image with only the system's links, because Docker runs no root folder.
func (e Engine) systemImage(ctx context.Context, links []sandbox.Mount) (Image, error) {
	var image bytes.Buffer
	if err := frame.Write(&image, runproto.ImageConfig{}); err != nil {
		return Image{}, err
	}
	made := map[string]bool{}
	err := archive.Write(&image, func(out *archive.Writer) (err error) {
		for _, link := range links {
			for _, dir := range slices.Backward(slices.Collect(fsutil.Parents(link.Target))) {
				if !made[dir] {
					made[dir], err = true, errors.Join(err, out.Add(&archive.Header{Typeflag: archive.Folder, Name: dir[1:], Mode: 0o755}, nil))
				}
			}
			err = errors.Join(err, out.Add(&archive.Header{Typeflag: archive.Symlink, Name: link.Target[1:], Linkname: link.Source}, nil))
		}
		return err
	})
	name := fmt.Sprintf("%s%x", runproto.BuiltPrefix, sha256.Sum256(image.Bytes()))
	filter := Filter{Limits: runproto.Limits{Files: len(links) + len(made)}}
	if err == nil && !e.Has(ctx, filter.Name(name)) {
		err = e.Load(ctx, name, filter, &image)
	}
	if err != nil {
		return Image{}, err
	}
	return e.findBuilt(ctx, filter.Name(name))
}

// Save writes local images to a file, for another Podman to load.
func (e Engine) Save(ctx context.Context, images []string, file string) error {
	for _, name := range images {
		if _, err := e.Find(ctx, name); err != nil {
			return err
		}
	}
	args := []string{"save", "--output=" + file}
	if !e.Docker {
		args = append(args, "--quiet", "--multi-image-archive")
	}
	if _, err := e.output(ctx, nil, append(append(args, "--"), images...)...); err != nil {
		return fmt.Errorf("cannot save %s: %w", untrusted.Name(strings.Join(images, ", ")), err)
	}
	return nil
}
