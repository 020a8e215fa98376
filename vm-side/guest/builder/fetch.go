package builder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/guest/devfiles"
)

// maxDownload bounds the memory that a feature takes.
const maxDownload = 256 << 20

var errTooLarge = fmt.Errorf("it is larger than %d MiB", maxDownload>>20)

// fetch puts a feature's files into the new folder dir. digest, if set, is that of its manifest, or of the archive at a URL.
func fetch(source, digest, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if strings.HasPrefix(source, "./") {
		return folders.CopyAll(filepath.Join(runproto.Workspace, source), dir)
	}
	download := fromRegistry
	if strings.HasPrefix(source, "https://") {
		download = fromURL
	}
	untrustedArchive, err := download(source, digest)
	if err == nil {
		err = os.WriteFile(dir+".tar", untrustedArchive, 0o600)
	}
	if err != nil {
		return err
	}
	// The feature is about to run as root in this container, so its archive needs no more care than tar takes.
	if output, err := exec.Command("tar", "--no-same-owner", "-xf", dir+".tar", "-C", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("tar: %w: %s", err, output)
	}
	return nil
}

func fromURL(address, digest string) ([]byte, error) {
	response, err := http.Get(address)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", address, response.Status)
	}
	untrustedBody, err := io.ReadAll(io.LimitReader(response.Body, maxDownload+1))
	if len(untrustedBody) > maxDownload {
		return nil, errTooLarge
	} else if err == nil && digest != "" && digest != fmt.Sprintf("sha256:%x", sha256.Sum256(untrustedBody)) {
		return nil, fmt.Errorf("what the server sent does not match %s in the lock file", digest)
	}
	return untrustedBody, err
}

// fromRegistry pulls the first layer of an OCI artifact, anonymously.
func fromRegistry(source, digest string) ([]byte, error) {
	id := devfiles.FeatureID(source)
	repository, err := remote.NewRepository(strings.ToLower(id) + source[len(id):])
	if err != nil {
		return nil, fmt.Errorf("%w; name a feature as REGISTRY/NAME:VERSION, as an https URL, or as ./FOLDER", err)
	}
	host, _, _ := strings.Cut(repository.Reference.Registry, ":")
	repository.PlainHTTP = host == "localhost" || host == "127.0.0.1"
	repository.Client = &auth.Client{Cache: auth.NewCache()} // the default one would repeat what the gateway has refused
	untrustedText, err := pull(repository.Manifests(), cmp.Or(digest, repository.Reference.ReferenceOrDefault()))
	if err != nil {
		return nil, err
	}
	var untrustedManifest ocispec.Manifest
	if json.Unmarshal(untrustedText, &untrustedManifest) != nil || len(untrustedManifest.Layers) == 0 {
		return nil, errors.New("its manifest lists no archive")
	}
	return pull(repository.Blobs(), untrustedManifest.Layers[0].Digest.String())
}

// pull checks what it gets against the digest.
func pull(store registry.ReferenceFetcher, reference string) ([]byte, error) {
	descriptor, untrustedBody, err := store.FetchReference(context.Background(), reference)
	if err != nil {
		return nil, err
	}
	defer untrustedBody.Close()
	if descriptor.Size > maxDownload {
		return nil, errTooLarge
	}
	body, err := content.ReadAll(untrustedBody, descriptor)
	if errors.Is(err, content.ErrMismatchedDigest) {
		return nil, fmt.Errorf("what the registry sent does not match %s", descriptor.Digest)
	}
	return body, err
}
