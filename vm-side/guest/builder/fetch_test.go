package builder

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
)

// testRegistry serves its files, by their path below /v2/, to a client that has fetched a token.
type testRegistry struct {
	address string
	files   map[string]string
}

func newRegistry(t *testing.T) testRegistry {
	files := map[string]string{}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		text, exists := files[strings.TrimPrefix(r.URL.Path, "/v2/")]
		switch {
		case r.URL.Path == "/token" && r.FormValue("service") == "test":
			_, _ = io.WriteString(out, `{"token": "anonymous"}`)
		case r.Header.Get("Authorization") != "Bearer anonymous":
			out.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			out.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/huge/blobs/"):
			out.Header().Set("Content-Length", strconv.Itoa(maxDownload+1))
		case !exists:
			http.NotFound(out, r)
		default:
			out.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
			out.Header().Set("Content-Length", strconv.Itoa(len(text)))
			_, _ = io.WriteString(out, text)
		}
	}))
	t.Cleanup(server.Close)
	return testRegistry{server.Listener.Addr().String(), files}
}

func digestOf(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

// publish returns the digests of the feature's manifest and of its archive.
func (r testRegistry) publish(t *testing.T, name, description string) (manifest, layer string) {
	var archive bytes.Buffer
	dir, w := t.TempDir(), tar.NewWriter(&archive)
	must(t, os.WriteFile(dir+"/devcontainer-feature.json", []byte(description), 0o644))
	must(t, w.AddFS(os.DirFS(dir)))
	must(t, w.Close())
	layer = digestOf(archive.String())
	text := fmt.Sprintf(`{"layers": [{"digest": %q}]}`, layer)
	r.files[name+"/blobs/"+layer] = archive.String()
	for _, version := range []string{"1", "latest", digestOf(text)} {
		r.files[name+"/manifests/"+version] = text
	}
	return digestOf(text), layer
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFeatureIsPulledWithAnAnonymousToken(t *testing.T) {
	registry := newRegistry(t)
	manifest, _ := registry.publish(t, "owner/tool", `{"id": "tool"}`)
	for _, name := range []string{"owner/tool:1", "Owner/Tool", "owner/tool@" + manifest} {
		dir := filepath.Join(t.TempDir(), "feature")
		must(t, fetch(registry.address+"/"+name, "", dir))
		if text, err := os.ReadFile(dir + "/devcontainer-feature.json"); string(text) != `{"id": "tool"}` {
			t.Errorf("%s: got %q, %v", name, text, err)
		}
	}
}

func TestABadPullIsRefused(t *testing.T) {
	registry := newRegistry(t)
	manifest, layer := registry.publish(t, "changed", "{}")
	registry.files["changed/blobs/"+layer] = "another archive"
	registry.files["changed/manifests/"+manifest] += " "
	registry.files["empty/manifests/1"] = "{}"
	registry.publish(t, "huge", "{}")
	for source, want := range map[string]string{
		registry.address + "/changed:1":           "what the registry sent does not match " + layer,
		registry.address + "/changed@" + manifest: "digest mismatch",
		registry.address + "/empty:1":             "its manifest lists no archive",
		registry.address + "/huge:1":              "it is larger than 256 MiB",
		registry.address + "/absent:1":            "absent:1: not found",
		"node":                                    "name a feature as REGISTRY/NAME:VERSION",
	} {
		if err := fetch(source, "", filepath.Join(t.TempDir(), "feature")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

func TestADownloadGivesItsBodyOrItsStatus(t *testing.T) {
	base := "http://" + newRegistry(t).address
	if body, err := fromURL(base+"/token?service=test", ""); string(body) != `{"token": "anonymous"}` {
		t.Errorf("got %q, %v", body, err)
	}
	if _, err := fromURL(base+"/a.tgz", ""); err == nil || !strings.HasSuffix(err.Error(), "/a.tgz: 401 Unauthorized") {
		t.Errorf("got %v", err)
	}
}

func TestALockedFeatureIsTheOneInTheLockFile(t *testing.T) {
	registry := newRegistry(t)
	source := registry.address + "/tool:1"
	locked, _ := registry.publish(t, "tool", `{"options": {"age": {"default": "old"}}}`)
	registry.publish(t, "tool", `{"options": {"age": {"default": "new"}}}`)
	features, err := fetchAll([]runproto.RecipeFeature{{Source: source}}, map[string]string{source: locked}, t.TempDir())
	if err != nil || features[0].Options["age"] != "old" {
		t.Errorf("got %v, %v", features, err)
	}
	if _, err := fromURL("http://"+registry.address+"/token?service=test", locked); err == nil || !strings.Contains(err.Error(), "does not match "+locked) {
		t.Errorf("got %v", err)
	}
}
