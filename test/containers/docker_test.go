//go:build engines

package containers

import (
	"testing"

	"qubicle/test/harness"
)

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

func TestEngineDocker(t *testing.T) {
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
