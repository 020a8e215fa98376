package vm

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestRootInstallsPackagesOnTheVMsDisk(t *testing.T) {
	w := harness.NewWorld(t)
	var requests harness.Buffer
	source, address := w.AptRepository(&requests)
	install := fmt.Sprintf("rm -rf /etc/apt/sources.list.d/*; echo '%s' >/etc/apt/sources.list; apt-get -qq update && apt-get -qq install qubicle-hello", source)
	settings := fmt.Sprintf("disk = \"900MiB\"\ncpus = 1.5\nsetup = [\"sh\", \"-c\", %q]\nsetup_inputs = [\"packages.txt\"]", install)
	w.Configure(strings.Replace(fmt.Sprintf(emulated, settings), "1GiB", "400MiB", 1) + fmt.Sprintf("[profile.default.gateway]\nallow = [%q]\n", address))

	// The file is larger than the machine's memory.
	p := w.Start(`qubicle run --no-sandbox --apply -- sh -c 'hello >f; chown 55 f; chmod 600 f; test ! -e /etc/issue; stat -c %u /var/hello; nproc; grep -cwE "vmx|svm" /proc/cpuinfo
		cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.max; echo 1 >/proc/sys/vm/overcommit_memory || echo read-only
		dd if=/dev/zero of=/usr/big bs=1M count=500 2>/dev/null && ! fallocate -l 500M /tmp/more; rm /usr/big /tmp/more'; cat f; test -O f`)
	p.Exits(0, "No space left on device")
	harness.Equal(t, p.Stdout.String(), "77\n2\n0\n150000 100000\nhello\n")
	harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
}

func TestADevContainerInAVM(t *testing.T) {
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Configure(fmt.Sprintf(emulated, "local_images = [\"tiny\"]"))
	w.Write("project/.devcontainer.json", `{"dockerComposeFile": "compose.yaml", "service": "app"}`)
	w.Write("project/compose.yaml", "services:\n  app: {build: .}\n  web: {build: ., entrypoint: httpd -f -h /etc, healthcheck: {test: nc localhost 80}}\n")
	w.Write("project/Dockerfile", "FROM tiny\nRUN uname -r >/etc/kernel\n")
	p := w.Start("qubicle run --devcontainer -- wget -qO- http://web/kernel")
	p.Exits(0, "building the image")
	w.Sh(`test -d /lib/modules/$1`, strings.TrimSpace(p.Stdout.String()))
}
