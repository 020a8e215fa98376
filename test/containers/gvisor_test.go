//go:build engines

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

func TestEngineGVisor(t *testing.T) {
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

func TestEngineGVisorWithLiveCommands(t *testing.T) {
	w := newWorld(t)
	w.Image("git", "add /usr/bin/git")
	w.Configure("[profile.default]\nruntime = \"runsc\"\nkeep = [\"~/notes\"]\n")
	w.TourLiveCommands("--image git")
	nothingIsLeft(w)
}

func TestEngineModesInTheProbe(t *testing.T) {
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

func TestEngineGVisorSyncLeavesAnOpenFile(t *testing.T) {
	w := newWorld(t)
	w.Image("git", "add /usr/bin/git")
	w.Configure("[profile.default]\nruntime = \"runsc\"\nimage = \"git\"\n")
	w.Sh("echo 1 >log; qubicle run -d --name r -- sh -c 'exec 3>>log; touch /tmp/open; sleep 600'")
	w.Until("qubicle shell r -- test -e /tmp/open")
	w.Start("echo 2 >log; qubicle sync r").Exits(1, "open for writing")
	w.Sh("echo 1 >log; touch other; qubicle sync r; qubicle stop r")
}
