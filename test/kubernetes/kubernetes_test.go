//go:build engines

package kubernetes

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

// TestTheLayer shares one cluster, because an API server takes long to start.
func TestTheLayer(t *testing.T) {
	c := newCluster(t)
	t.Run("side by side", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *cluster){
			"round trip": roundTrip, "live commands": liveCommands, "open network": openNetwork, "pods that do not start": podsThatDoNotStart,
			"lost pods": lostPods, "silent and crashed callers": silentAndCrashedCallers, "hostile guest": hostileGuest, "group": group,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, c)
			})
		}
	})
	t.Run("admission", func(t *testing.T) { admission(t, c) })
	harness.Equal(t, strings.Contains(c.node.Log.String(), "private"), false)
}

func roundTrip(t *testing.T, c *cluster) {
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "served") }))
	defer server.Close()
	w := c.user(t, "", "")
	w.WithKeys()
	c.w.Sh(`echo '{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "gvisor"}, "handler": "runsc"}' | kubectl create --validate=false -f -`)
	configure(w, `memory = "1GiB"
		cpus = 0.5
		disk = "2GiB"
		setup = ["sh", "-c", "echo made >~/made"]
		setup_inputs = ["none"]`, fmt.Sprintf("runtime_class = \"gvisor\"\n[profile.default.gateway]\nunlisted = \"deny\"\nallow = [%q]\n", server.Listener.Addr())+
		w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
	p := w.Start(`qubicle run -- sh -ec 'echo private; id -u; cat ~/made; wget -Y off -qO f "$0"; wget -q http://example.com || true; git add f; git commit -qS -m signed' "$1"`, server.URL)
	p.Exits(0, "1 file changed", "denied  example.com:80")
	harness.Equal(t, p.Stdout.String(), "private\n1000\nmade\n")
	harness.Equal(t, strings.Contains(p.Stderr.String(), "warning"), false)
	harness.Equal(t, w.Sh("qubicle apply; qubicle apply --branch b; git verify-commit b; cat f"), "served\n")
	harness.Contains(t, w.Sh("qubicle show"), "kubernetes, image guest, pod with runtime class gvisor, no bubblewrap", "limits by the cluster")

	w.Sh("qubicle run -d -- sleep 600")
	const fields = `{.spec.runtimeClassName} {.spec.automountServiceAccountToken} {.spec.enableServiceLinks} {.spec.activeDeadlineSeconds} {.spec.containers[0].resources.limits}`
	harness.Equal(t, w.Sh(`kubectl get pod -n qubicle $1 -o jsonpath="$2"`, podOf(w), fields), `gvisor false false 86400 {"cpu":"500m","ephemeral-storage":"2147483648","memory":"1073741824"}`)
	w.Start("qubicle stop; qubicle wait").Exits(143)
	c.noPodIsLeft(w)
}

func liveCommands(t *testing.T, c *cluster) {
	w := c.user(t, `keep = ["~/notes"]`, "")
	w.TourLiveCommands("")
	harness.Contains(t, w.Sh("qubicle show"), "pod with no runtime class", "warning: only the node's own kernel")
	harness.Contains(t, w.Sh("qubicle doctor"), "in a pod that reaches neither the API nor DNS", "the pod has no runtime_class")
	harness.Equal(t, len(w.Probe(0, "--layer kubernetes")["kubernetes"].Results), 12)
	c.noPodIsLeft(w)
}

func openNetwork(t *testing.T, c *cluster) {
	w := c.user(t, "", `node_selector = {policy = "ignored"}`)
	w.Start("qubicle run -- true").Exits(125, "does not enforce the network policy", "the cluster's API at 127.0.0.1:"+c.port, "the project was not sent")
	database := harness.ServeTCP(t, func(*net.TCPConn) {})
	configure(w, "", `node_selector = {policy = "api-only"}`)
	w.Start("qubicle run -- true").Exits(0, "the pod has no runtime_class")
	configure(w, "", fmt.Sprintf("node_selector = {policy = \"api-only\"}\nunreachable = [%q]", database))
	w.Start("qubicle run -- true").Exits(125, "can reach an address in unreachable at "+database)
	c.noPodIsLeft(w)
}

func podsThatDoNotStart(t *testing.T, c *cluster) {
	w := c.user(t, "", `image = "absent"`)
	w.Start("qubicle run -- true").Exits(125, "the pod has not started: ErrImagePull", "check image")
	configure(w, "", "image = \"absent\"\nnode_selector = {registry = \"busy\"}")
	w.Sh("qubicle run --image guest -- true")
	configure(w, `connect_timeout = "10s"`, `node_selector = {room = "none"}`)
	w.Start("qubicle run -- true").Exits(125, "Unschedulable: 0/1 nodes are available", "raise connect_timeout")
	for table, refusal := range map[string]string{
		`runtime_class = "kata"`: `RuntimeClass "kata" not found`,
		`namespace = "default"`:  "have Qubicle's manifests applied",
	} {
		configure(w, "", table)
		w.Start("qubicle run -- true").Exits(125, "cannot create the pod", refusal)
	}
	configure(w, "pids = 100", "")
	w.Start("qubicle run -- true").Exits(125, "config.toml:3: a pod cannot be given pids")
	configure(w, "", "")
	w.Start("qubicle run --no-sandbox -- true").Exits(125, "cannot be root in a pod")
	w.Start("qubicle run --devcontainer -- true").Exits(125, "no dev container")
	w.Start("rm ~/.kube/config; qubicle run -- true").Exits(125, "current-context is not set", "log in to a cluster")
	c.logIn(w, "user")
	c.noPodIsLeft(w)
}

func lostPods(t *testing.T, c *cluster) {
	w := c.user(t, `checkpoint = "1s"`, "")
	lose := func(how func(pod string), reasons ...string) {
		t.Helper()
		p := w.Start("exec qubicle run -- sh -c 'echo work >f; echo ready; sleep 600'")
		p.Prints("ready")
		w.Until("qubicle list | sed -n 2p | grep -q 'checkpoint  *1 file'")
		how(podOf(w))
		p.Exits(125, append(reasons, "last checkpoint")...)
	}
	lose(func(pod string) {
		c.node.end(pod, object{"phase": "Failed", "reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit"})
	}, "the pod has ended: Evicted: Pod ephemeral local storage", "raise disk")
	lose(func(pod string) {
		c.node.end(pod, containerIs("Failed", "terminated", object{"reason": "OOMKilled", "exitCode": 137}))
	}, "the pod has ended: OOMKilled", "raise memory")
	lose(func(pod string) { w.Sh("kubectl delete pod -n qubicle $1", pod) }, "someone has deleted or evicted it")
	harness.Equal(t, w.Sh("qubicle resume -- cat f"), "work\n")

	configure(w, "", `deadline = "20s"`)
	w.Start("qubicle run -- sh -c 'echo work >g; sleep 600'").Exits(124, "its pod was about to reach its deadline", "1 file changed")
	c.noPodIsLeft(w)
}

func silentAndCrashedCallers(t *testing.T, c *cluster) {
	w := c.user(t, "", `heartbeat_timeout = "15s"`)
	const ended = `kubectl get pod -n qubicle $1 -o jsonpath={.status.phase} | grep -q Succeeded`
	w.Sh("qubicle run -d -- sleep 600")
	holder, pod := w.Holder(), podOf(w)
	harness.Must(t, syscall.Kill(holder, syscall.SIGSTOP)) // as when a laptop sleeps
	w.Until(ended, pod)
	harness.Must(t, syscall.Kill(holder, syscall.SIGCONT))
	w.Start("qubicle wait").Exits(125, "the caller was silent for 15s")
	c.noPodIsLeft(w)

	p := w.Start("exec qubicle run -- sh -c 'echo ready; sleep 600'")
	p.Prints("ready")
	harness.Must(t, syscall.Kill(p.Descendant("exec --stdin"), syscall.SIGSTOP)) // as when a node hangs
	p.Exits(125, "nothing more comes from the pod", "check its node")

	w.Sh("qubicle run -d -- sleep 600")
	holder, pod = w.Holder(), podOf(w)
	harness.Must(t, syscall.Kill(holder, syscall.SIGKILL))
	w.Until(ended, pod)
	w.Sh("qubicle run -- true")
	c.noPodIsLeft(w)
}

func hostileGuest(t *testing.T, c *cluster) {
	w := c.user(t, "", "")
	w.Env = append(w.Env, "ANTHROPIC_API_KEY="+harness.APIKey)
	p := w.Start(`qubicle run -- sh -c 'env; cat /proc/*/environ /proc/*/cmdline; ls /var/run/secrets; touch /etc/x; nc 127.0.0.1 $0; unshare -U true
		/.qubicle/qubicle-guest _pod-call {} </dev/null; printf "\033]0;title\007" >&2; echo x >.envrc' $1 | tr '\0' '\n' | grep -vE '^KUBERNETES_SERVICE_(HOST|PORT)='; test "${PIPESTATUS[0]}" = 0`, c.port)
	p.Exits(0, "/var/run/secrets: No such file", "/etc/x: Read-only", "Connection refused", "unshare", "not waiting for a call", "held    .envrc")
	for _, secret := range []string{harness.APIKey, "KUBE", w.Dir} {
		harness.Equal(t, strings.Contains(p.Stdout.String(), secret), false)
	}
	harness.Equal(t, w.Sh("qubicle run -- sh -c 'env | grep -c KUBERNETES; true'"), "0\n")
	c.noPodIsLeft(w)
}

func group(t *testing.T, c *cluster) {
	w := c.user(t, "", "")
	w.Sh(`qubicle run -d --count 4 --name try -- sh -c 'seq $QUBICLE_INDEX >f'; qubicle wait try`)
	harness.Equal(t, w.Sh("qubicle apply try-3; cat f"), "1\n2\n3\n")
	c.noPodIsLeft(w)
}

// admission changes the namespace, and so runs alone.
func admission(t *testing.T, c *cluster) {
	w := c.user(t, "", "")
	w.Start(`kubectl run root -n qubicle --image guest`).Exits(1, `violates PodSecurity "restricted`)
	w.Start(`kubectl get secrets -n qubicle`).Exits(1, "Forbidden")
	c.logIn(w, "stranger")
	w.Start("qubicle run -- true").Exits(125, `User "stranger" cannot create resource "pods"`, "with you in their role binding")
	c.logIn(w, "user")

	// A service mesh adds its proxy in this way. It would also be the pod's way out.
	mesh := httptest.NewTLSServer(http.HandlerFunc(addContainer))
	defer mesh.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mesh.Certificate().Raw})
	c.w.Sh(`kubectl create --validate=false -f - <<<"$1"`, fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
		"metadata": {"name": "mesh"}, "webhooks": [{"name": "mesh.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
		"clientConfig": {"url": %q, "caBundle": %q}, "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]}]}`,
		mesh.URL, base64.StdEncoding.EncodeToString(authority)))
	w.Until(`! qubicle run -- true 2>../error && grep -q "has added a container or a volume" ../error`)
	c.w.Sh("kubectl delete mutatingwebhookconfiguration mesh")

	c.w.Sh(`kubectl create quota full -n qubicle --hard pods=1
		kubectl patch quota full -n qubicle --subresource status --type merge -p '{"status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}}'`)
	w.Until(`! qubicle run -- true 2>../error && grep -q "exceeded quota" ../error && grep -q "wait for other runs" ../error`)
	c.noPodIsLeft(w)
}

// addContainer is an admission webhook that adds a copy of a pod's container.
func addContainer(out http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	_ = json.NewDecoder(r.Body).Decode(&review)
	patch := `[{"op": "copy", "from": "/spec/containers/0", "path": "/spec/containers/1"}, {"op": "replace", "path": "/spec/containers/1/name", "value": "proxy"}]`
	_ = json.NewEncoder(out).Encode(object{
		"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"response": object{"uid": review.Request.UID, "allowed": true, "patchType": "JSONPatch", "patch": []byte(patch)},
	})
}
