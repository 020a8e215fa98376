//go:build engines

package kubernetes

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// programs is where scripts/setup installs etcd, kube-apiserver and kubectl.
const programs = "/opt/qubicle-test/kubernetes/bin"

// cluster is an API server with Qubicle's manifests, and one node. Its own world has the node's Podman.
type cluster struct {
	w    *harness.World
	port string
	node *node
}

func newCluster(t testing.TB) *cluster {
	c := &cluster{w: harness.NewWorld(t), port: harness.FreePort(t)}
	w := c.w
	w.WithOverlayStorage()
	w.WithPodman()
	w.Write("tokens", "admin,admin,1,system:masters\nuser,user,2,qubicle-users\nstranger,stranger,3,others\n")
	etcd := "http://127.0.0.1:" + harness.FreePort(t)
	w.Daemon(`exec $1/etcd --data-dir ../etcd --listen-client-urls $2 --advertise-client-urls $2 --listen-peer-urls http://127.0.0.1:$3`, programs, etcd, harness.FreePort(t))
	w.Daemon(`openssl genrsa -out ../accounts.key 2048
		exec $1/kube-apiserver --etcd-servers $2 --bind-address 127.0.0.1 --secure-port $3 --cert-dir ../certificates --token-auth-file ../tokens \
			--authorization-mode RBAC --advertise-address 192.0.2.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 --shutdown-watch-termination-grace-period 1ms \
			--service-account-issuer test --service-account-key-file ../accounts.key --service-account-signing-key-file ../accounts.key`, programs, etcd, c.port)

	w.Image("base", "add /usr/bin/{git,ssh,ssh-keygen}")
	w.Sh(`mkdir bin; cp -R "$SOURCE"/{Makefile,kubernetes} .; cp "$(command -v qubicle)" "$(command -v qubicle-guest)" bin
		make -s image GO=absent BASE=base PACKAGES= IMAGE=guest BUILD_FLAGS='--quiet --isolation=chroot --network=host'`)
	c.logIn(w, "admin")
	w.Until("kubectl get --raw /readyz")
	w.Sh(`kubectl apply --validate=false -f "$SOURCE/kubernetes/qubicle.yaml"; kubectl create serviceaccount default --namespace qubicle`)
	c.node = startNode(c)
	return c
}

func (c *cluster) logIn(w *harness.World, user string) {
	w.Sh(`mkdir -p ~/bin; ln -sf $1/kubectl ~/bin`, programs)
	w.Env = append(w.Env, "PATH="+harness.Stage+"/bin:"+w.Path("home/bin")+":/usr/bin:/bin")
	w.Write("home/.kube/config", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:%s", "certificate-authority": %q}}],
		"users": [{"name": "me", "user": {"token": %q}}], "contexts": [{"name": "test", "context": {"cluster": "test", "user": "me"}}]}`,
		c.port, c.w.Path("certificates/apiserver.crt"), user))
}

// user returns the world of someone who has only the role. The first two texts are keys of the profile and of its kubernetes table.
func (c *cluster) user(t testing.TB, profile, table string) *harness.World {
	w := harness.NewWorld(t)
	c.logIn(w, "user")
	configure(w, profile, table)
	return w
}

func configure(w *harness.World, profile, table string) {
	if !strings.Contains(table, "image =") {
		table = "image = \"guest\"\n" + table
	}
	w.Configure("[profile.default]\nlayer = \"kubernetes\"\n" + profile + "\n[profile.default.kubernetes]\n" + table + "\n")
}

var client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// request calls the API as its administrator. It returns nothing if the server has gone.
func (c *cluster) request(method, path string, body any) io.ReadCloser {
	text, _ := json.Marshal(body)
	r, _ := http.NewRequestWithContext(c.w.T.Context(), method, "https://127.0.0.1:"+c.port+"/api/v1/"+path, bytes.NewReader(text))
	r.Header.Set("Authorization", "Bearer admin")
	if method == http.MethodPatch {
		r.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := client.Do(r)
	if err != nil {
		return http.NoBody
	}
	return response.Body
}

// podOf returns the name of the pod of the world's latest run.
func podOf(w *harness.World) string {
	return "qubicle-" + strings.TrimSpace(w.Sh("qubicle list | awk 'NR == 2 { print $1 }'"))
}

// noPodIsLeft checks the pods of all the world's runs.
func (c *cluster) noPodIsLeft(w *harness.World) {
	w.T.Helper()
	w.Until(`test -z "$(ls -A ~/.local/state/qubicle/pods)"; for run in $(ls "$RUNS"); do test -z "$(kubectl get pod -n qubicle --ignore-not-found qubicle-$run)"; done`)
}
