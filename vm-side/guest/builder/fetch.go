package builder

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
	"qubicle/vm-side/folders"
)

// fetch puts a feature's files into the new folder dir.
func fetch(source, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if strings.HasPrefix(source, "./") {
		return folders.CopyAll(filepath.Join(runproto.Workspace, source), dir)
	}
	download := fromRegistry
	if strings.HasPrefix(source, "https://") {
		download = func(address string) ([]byte, error) { return new(client).get(address) }
	}
	untrustedArchive, err := download(source)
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

const maxDownload = 256 << 20

// fromRegistry makes the two requests of an anonymous OCI pull. The usual libraries for that compile
// their patterns whenever the program starts, which would slow every qubicle exec by a fifth.
func fromRegistry(reference string) ([]byte, error) {
	id := devcontainer.FeatureID(reference)
	host, name, found := strings.Cut(strings.ToLower(id), "/")
	if !found {
		return nil, errors.New("name a feature as REGISTRY/NAME:VERSION, as an https URL, or as ./FOLDER")
	}
	base, version := "https://"+host+"/v2/"+name, cmp.Or(strings.TrimLeft(reference[len(id):], ":@"), "latest")
	if bare, _, _ := strings.Cut(host, ":"); bare == "localhost" || bare == "127.0.0.1" {
		base = strings.Replace(base, "https", "http", 1)
	}
	var c client
	var manifest struct{ Layers []struct{ Digest string } }
	text, err := c.getChecked(base+"/manifests/", version)
	if err != nil {
		return nil, err
	} else if json.Unmarshal(text, &manifest) != nil || len(manifest.Layers) == 0 {
		return nil, errors.New("its manifest lists no archive")
	}
	return c.getChecked(base+"/blobs/", manifest.Layers[0].Digest)
}

// client gets an anonymous token when a registry asks for one.
type client struct {
	token string
	asked bool
}

func (c *client) getChecked(base, name string) ([]byte, error) {
	body, err := c.get(base + name)
	if err == nil && strings.Contains(name, ":") && name != fmt.Sprintf("sha256:%x", sha256.Sum256(body)) {
		err = fmt.Errorf("what the registry sent does not match %s", name)
	}
	return body, err
}

func (c *client) get(address string) ([]byte, error) {
	request, err := http.NewRequest(http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/vnd.oci.image.manifest.v1+json, */*")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if challenge, isBearer := strings.CutPrefix(response.Header.Get("WWW-Authenticate"), "Bearer "); isBearer && !c.asked {
		c.asked = true
		if err := c.logIn(challenge); err != nil {
			return nil, err
		}
		return c.get(address)
	} else if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", address, response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDownload+1))
	if len(body) > maxDownload {
		return nil, fmt.Errorf("it is larger than %d MiB", maxDownload>>20)
	}
	return body, err
}

func (c *client) logIn(challenge string) error {
	_, fields, err := mime.ParseMediaType("challenge; " + strings.ReplaceAll(challenge, `",`, `";`))
	if err != nil {
		return fmt.Errorf("the registry asks for a login in an unknown way: %w", err)
	}
	anonymous := client{asked: true} // so that it does not log in itself
	var answer struct {
		Token       string
		AccessToken string `json:"access_token"`
	}
	text, err := anonymous.get(fields["realm"] + "?" + url.Values{"service": {fields["service"]}, "scope": {fields["scope"]}}.Encode())
	if err == nil {
		err = json.Unmarshal(text, &answer)
	}
	c.token = cmp.Or(answer.Token, answer.AccessToken)
	return err
}
