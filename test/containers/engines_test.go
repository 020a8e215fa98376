package containers

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/host/probe"
)

func TestGVisorAsTheRuntime(t *testing.T) {
	w := newWorld(t)
	w.Image("git", "add /usr/bin/git")
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "served") }))
	defer server.Close()
	const profile = "[profile.default]\nruntime = \"runsc\"\nimage = \"git\"\nkeep = [\"~/notes\"]\n"
	w.ConfigureGateway(fmt.Sprintf("allow = [%q]\n%s", server.Listener.Addr(), profile))
	w.Write("home/secret", "secret")
	harness.Equal(t, w.Sh(`qubicle run --apply -- sh -c 'uname -r | grep -cvxF "$2"; grep CapEff /proc/self/status; wget -Y off -qO f "$0"; ls "$1" 2>&1 | grep -c "No such"
		git add f; git commit -qm served; sleep 600 &' "$1" ~/secret "$(uname -r)"; cat f`, server.URL), "1\nCapEff:\t0000000000000000\n1\nserved\n")
	harness.Contains(t, w.Sh("qubicle show"), "runtime runsc", "1 commit")
	harness.Equal(t, w.Sh(`qubicle run --no-sandbox -- sh -c 'mkdir /x; chown 5 /x; stat -c %u /x'`), "5\n")
	w.Start("qubicle run --image tiny -- true").Exits(125, "the image has no git")
	w.Start("qubicle run --layer sandbox -- true").Exits(125, "the sandbox layer has no")
	w.Start("qubicle run --layer qubes -- true").Exits(125, "runsc is for the container layer")

	w.Sh("mkdir ~/data; echo public >~/data/notes; echo secret >~/data/.env")
	w.Configure(profile + `read_only = ["~/data"]`)
	harness.Equal(t, w.Sh(`qubicle run -- sh -c 'cat $0/.env $0/notes; true' ~/data`), "public\n")

	w.Configure(profile + "memory = \"400MiB\"\nsetup = [\"sh\", \"-c\", \"echo made >~/made\"]\nsetup_inputs = [\"f\"]\n")
	harness.Equal(t, w.Sh("qubicle run -- sh -c 'cat ~/made'"), "made\n")
	w.Start("qubicle run -- dd if=/dev/zero of=/dev/null bs=900M count=1").Exits(125, "memory limit")
	nothingIsLeft(w)
}

func TestLiveCommandsUnderGVisor(t *testing.T) {
	w := newWorld(t)
	w.Image("git", "add /usr/bin/git")
	w.Configure("[profile.default]\nruntime = \"runsc\"\nkeep = [\"~/notes\"]\n")
	w.TourLiveCommands("--image git")
	nothingIsLeft(w)
}

// withRootlessDocker starts a daemon in user, mount, network and PID namespaces of its own.
func withRootlessDocker(w *harness.World) {
	w.Env = append(w.Env, "DOCKER_HOST=unix://"+w.Path("run/docker.sock"), "PATH="+harness.Stage+"/bin:"+harness.DockerPrograms+":/usr/bin:/bin")
	w.T.Cleanup(func() { w.Sh("unshare --map-auto --map-root-user rm -rf ../docker ../run/docker") })
	w.Daemon(`exec unshare --map-auto --map-root-user --net --pid --fork --kill-child --mount-proc sh -c '
		mount -t tmpfs run /run; echo "{\"deprecated-key-path\": \"/run/key.json\"}" >/run/daemon.json
		exec dockerd --rootless --config-file /run/daemon.json --host "$DOCKER_HOST" \
			--data-root "$0/docker" --exec-root "$0/run/docker" --pidfile /run/pid --iptables=false --bridge=none --userland-proxy=false' "$1"`, w.Dir)
	w.Until("docker info")
}

func TestDockerAsTheEngine(t *testing.T) {
	w := newWorld(t)
	w.Image("service", "")
	withRootlessDocker(w)
	w.Write("home/.docker/config.json", `{"proxies": {"default": {"ftpProxy": "http://me:password@proxy.example.com"}}}`)
	w.Sh("podman save service | docker load; podman rmi service")
	const profile = "[profile.default]\nengine = \"docker\"\nkeep = [\"~/notes\"]\n"
	w.Configure(profile + "[profile.default.sidecar.web]\nimage = \"localhost/service\"\ncommand = [\"httpd\", \"-f\", \"-h\", \"/etc\"]\nready = [\"nc\", \"localhost\", \"80\"]\n")
	const look = ` --image localhost/service --apply -- sh -c 'grep CapBnd /proc/self/status; env | grep -c password; wget -qO- http://web/name >>f; touch /etc/x 2>/dev/null; echo $?'`
	harness.Equal(t, w.Sh("qubicle run"+look+"; qubicle run --no-sandbox"+look+"; cat f"), "CapBnd:\t0000000000000000\n0\n1\nCapBnd:\t00000000800405fb\n0\n0\ntiny\ntiny\n")

	w.Configure(profile)
	w.Start("qubicle run --image absent -- true").Exits(125, "docker pull or docker load")
	w.Start("qubicle run --image ~/root -- true").Exits(125, "a root folder cannot be run with Docker")
	w.Start("qubicle run --layer container --no-sandbox -- true").Exits(125, "root could read all of this machine's system files")
	w.Start("qubicle run --devcontainer -- true").Exits(125, "not built with Docker")
	w.Start("DOCKER_HOST=unix://$PWD/none qubicle run --layer container -- true").Exits(125, "check that docker info works")
	w.TourLiveCommands("--image localhost/service")
	harness.Equal(t, len(w.Probe(0, "--layer docker")["docker"].Results), 12)
	w.Configure(profile + "memory = \"100MiB\"\n") // this daemon has no cgroups, and only warns
	w.Start("qubicle run --layer container -- true").Exits(125, "Docker has not enforced the limits")
	w.Until(`test -z "$(docker ps -aq)"`)
}

func TestTheProbeTriesEachMode(t *testing.T) {
	w := newWorld(t)
	columns := w.Probe(0, "--layer root,build,sidecar,runtime")
	for _, vector := range probe.Vectors {
		harness.Equal(t, columns["none"].Results[vector], probe.Open)
	}
	for mode, open := range map[string]string{
		"root":    "write-workspace risky-system-calls share-kernel",
		"build":   "write-workspace risky-system-calls share-kernel",
		"sidecar": "write-workspace share-kernel",
	} {
		found := slices.DeleteFunc(slices.Clone(probe.Vectors), func(vector string) bool { return columns[mode].Results[vector] == probe.Blocked })
		harness.Equal(t, mode+": "+strings.Join(found, " "), mode+": "+open)
	}
	harness.Equal(t, columns["runtime"].Results["share-kernel"], probe.Blocked)
	harness.Equal(t, w.Sh("podman images -q --filter dangling=true"), "")
}
