// Package devcontainer turns a project's devcontainer.json, and its Compose files, into recipes and
// settings. The agent may have written them. So they are read from the snapshot, in a sandbox,
// and only the keys that this package asks for have any effect.
package devcontainer

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/configfile"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox"
)

// ReadCommand is the argument that makes this program call Serve.
const ReadCommand = "_devcontainer"

const (
	maxFile     = 1 << 20
	maxResult   = 8 << 20
	maxServices = 16
	// maxInputs bounds the work of matching. A Dockerfile with more gets its whole context.
	maxInputs   = 200
	maxPattern  = 1024
	readTimeout = time.Minute
	storeInside = "/run/store"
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

// Read reads the dev container of a tree.
func Read(ctx context.Context, store git.Store, tree string) (Config, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, errors.New("reading the dev container's files took too long"))
	defer cancel()
	var view sandbox.View
	view.Add(sandbox.ReadOnly, store.Dir, storeInside)
	job := sandbox.Job{Argv: []string{sandbox.Guest, ReadCommand, string(store.Format), tree}}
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
	images := []Image{untrustedConfig.Image}
	for _, s := range untrustedConfig.Services {
		if !config.IsHostLabel(s.Sidecar.Name) {
			return Config{}, fmt.Errorf("%.80q cannot name a service here: use letters, digits, _ and -", s.Sidecar.Name)
		}
		images = append(images, s.Image)
	}
	for _, image := range images {
		if len(image.Inputs) > 2*maxInputs || slices.ContainsFunc(image.Inputs, func(pattern string) bool { return len(pattern) > maxPattern }) {
			return Config{}, fmt.Errorf("an image of the dev container has more than %d features and volumes, or a path of more than %d bytes", maxInputs, maxPattern)
		}
	}
	checked := untrustedConfig
	checked.Notices = nil
	for _, notice := range untrustedConfig.Notices[:min(len(untrustedConfig.Notices), 2*maxServices)] {
		checked.Notices = append(checked.Notices, untrusted.Line(untrusted.Clip(notice, 2000)))
	}
	return checked, nil
}

// Serve is the sandbox's side of Read.
func Serve() error {
	store, tree := git.OpenStore(context.Background(), storeInside, git.Format(os.Args[2])), os.Args[3]
	c, err := Parse(func(name string) (string, error) { return readFile(store, tree, name) })
	if err != nil {
		return err
	}
	return frame.Write(os.Stdout, c)
}

// readFile follows the links that stay inside the tree.
func readFile(store git.Store, tree, name string) (text string, err error) {
	var problem error
	err = store.Stream(strings.NewReader(tree+":"+name+"\n"), func(r *bufio.Reader) error {
		header, err := r.ReadString('\n')
		fields := strings.Fields(header)
		if err != nil || len(fields) == 0 {
			return err
		}
		switch size, _ := strconv.Atoi(fields[len(fields)-1]); {
		case strings.HasSuffix(header, " missing\n"):
			problem = fmt.Errorf("%s: %w", name, ErrNotSent)
		case fields[0] == "symlink":
			problem = fmt.Errorf("%s is a link that leads out of the project", name)
		case len(fields) != 3 || fields[1] != "blob":
			problem = fmt.Errorf("%s is not a file", name)
		case size > maxFile:
			problem = fmt.Errorf("%s is larger than %s", name, config.Size(maxFile))
		default:
			content := make([]byte, size)
			_, err = io.ReadFull(r, content)
			text = configfile.AsUTF8(content)
		}
		_, _ = io.Copy(io.Discard, r) // Stream reports how git ends
		return err
	}, "cat-file", "--batch", "--follow-symlinks")
	return text, errors.Join(problem, err)
}

// ErrNotSent means that the snapshot has no such file.
var ErrNotSent = errors.New("it is not among the files that are sent; if git ignores it, add it to include in the profile")
