package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/tailscale/hujson"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/devcontainer"
)

// Devcontainer is the value of --image that selects the image in the project's
// devcontainer.json.
const Devcontainer = "devcontainer"

const maxDevcontainer = 1 << 20

// DevcontainerImage returns the image of the project's devcontainer.json. The
// agent can write that file, so nothing else is read from it, and the image
// cannot be a folder of this machine.
func DevcontainerImage(projectRoot, chosen string) (string, error) {
	root, err := os.OpenRoot(projectRoot)
	if err != nil {
		return "", err
	}
	defer root.Close()
	var entries []string
	if dir, err := root.OpenFile(".devcontainer", os.O_RDONLY|syscall.O_DIRECTORY, 0); err == nil {
		entries, _ = dir.Readdirnames(maxDevcontainer) // an empty folder gives an error
		dir.Close()
	}
	name, err := devcontainer.Locate(chosen, entries, func(name string) bool {
		_, err := root.Lstat(name)
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
	})
	if err != nil {
		return "", err
	}
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", failure.Hint(fmt.Errorf("%s is not a regular file", untrusted.Name(name)), "delete it, or give --image NAME")
	}
	untrustedText, err := io.ReadAll(io.LimitReader(f, maxDevcontainer))
	if err != nil {
		return "", err
	}
	image, err := imageOf(untrustedText)
	if err != nil {
		return "", failure.Hint(fmt.Errorf("%s: %w", untrusted.Name(name), err), "only its \"image\" is used; or build one and give --image NAME")
	}
	return image, nil
}

func imageOf(untrustedText []byte) (string, error) {
	plain, err := hujson.Standardize(append(bytes.TrimPrefix(untrustedText, []byte("\ufeff")), '\n'))
	if err != nil {
		return "", err
	}
	var untrustedFile struct {
		Image string `json:"image"`
	}
	if err := json.Unmarshal(plain, &untrustedFile); err != nil {
		return "", err
	}
	switch image := untrustedFile.Image; {
	case image == "":
		return "", errors.New("it names no image")
	case !config.IsImage(image):
		return "", fmt.Errorf("%.100q is not the name of an image", image)
	default:
		return image, nil
	}
}
