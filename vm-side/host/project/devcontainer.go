package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/tailscale/hujson"

	"qubicle/internal/config"
	"qubicle/internal/failure"
)

// Devcontainer is the value of --image that selects the image in the project's
// devcontainer.json.
const Devcontainer = "devcontainer"

const maxDevcontainer = 1 << 20

// DevcontainerImage returns the image of the project's devcontainer.json. The
// agent can write that file, so nothing else is read from it, and the image
// cannot be a folder of this machine.
func DevcontainerImage(projectRoot string) (string, error) {
	root, err := os.OpenRoot(projectRoot)
	if err != nil {
		return "", err
	}
	defer root.Close()
	for _, name := range []string{".devcontainer/devcontainer.json", ".devcontainer.json"} {
		f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if os.IsNotExist(err) {
			continue
		} else if err != nil {
			return "", err
		}
		defer f.Close()
		if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
			return "", failure.Hint(fmt.Errorf("%s is not a regular file", name), "delete it, or give --image NAME")
		}
		untrustedText, err := io.ReadAll(io.LimitReader(f, maxDevcontainer))
		if err != nil {
			return "", err
		}
		image, err := imageOf(untrustedText)
		if err != nil {
			return "", failure.Hint(fmt.Errorf("%s: %w", name, err), "only its \"image\" is used; or build one and give --image NAME")
		}
		return image, nil
	}
	return "", failure.Hint(errors.New("the project has no .devcontainer/devcontainer.json or .devcontainer.json"), "give --image NAME")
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
