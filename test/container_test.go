package test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// withPodman gives the world its own Podman, a root folder ~/root with nothing
// but BusyBox, and the image "tiny" made from it.
func (w *world) withPodman() {
	w.t.Cleanup(func() {
		_ = w.command("podman unshare rm -rf ~/.local/share/containers").Run()
		pause, _ := os.ReadFile(w.path("run/libpod/tmp/pause.pid"))
		if pid, err := strconv.Atoi(string(pause)); err == nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	w.sh(`mkdir -p ~/root/{bin,etc,opt/tools}; cd ~/root
		cp "$(command -v busybox)" bin; for name in $(bin/busybox --list); do ln -s busybox "bin/$name" 2>/dev/null || true; done
		echo tiny >etc/name; printf '#!/bin/sh\necho tool\n' >opt/tools/tool; chmod +x opt/tools/tool
		tar -c --owner=0 --group=0 . | podman import -q --change 'ENV PATH=/opt/tools:/bin' --change 'ENTRYPOINT ["false"]' - tiny`)
}

func (w *world) noContainerIsLeft() {
	eventually(w.t, func() bool { return w.sh("podman ps -aq") == "" }, "the container's removal")
}

func TestContainers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withPodman()
	w.sh("echo a >f; git init -q; git add f; git commit -qm one")
	const inspect = `-- sh -c 'cat /etc/name; id -u; grep -E "^(CapEff|CapBnd|NoNewPrivs):" /proc/self/status | cut -f2; sed -n "s/:.*//p" /proc/net/dev
		touch /etc/new 2>&1 && echo writable; find / -xdev -type s; echo b >>f' | xargs`
	const powerless = "0000000000000000 0000000000000000 1 lo"
	confined := fmt.Sprintf("tiny %d %s touch: /etc/new: Read-only file system\n", os.Getuid(), powerless)
	for flags, want := range map[string]string{
		"--image tiny":                     confined,
		"--layer container --image ~/root": confined,
		"--image tiny --no-sandbox":        "tiny 0 " + powerless + " writable\n",
		"--image ~/root --no-sandbox":      "tiny 0 " + powerless + " writable\n",
	} {
		equal(t, w.sh("qubicle run --apply "+flags+" "+inspect), want)
	}
	w.sh("mkdir -p ~/.cargo/bin ~/.rustup; touch ~/.rustup/settings.toml")
	equal(t, w.sh("grep -c b f; ls ~/root/etc; qubicle run --image tiny -- tool; qubicle run --layer container -- git log --format=%s"), "4\nname\ntool\none\n")
	w.start("qubicle run --image tiny -- unshare -U true").exits(1, "unshare", "Operation not permitted") // the sandbox is inside
	w.start("qubicle run --image absent -- true").exits(125, "downloads nothing")
	w.start("qubicle run --no-sandbox -- true").exits(125, "--layer container")
	w.start("qubicle run --layer sandbox --image tiny -- true").exits(125, "has no image")
	w.start("qubicle run --layer qubes --no-sandbox -- true").exits(125, "user=root")

	// Inside a disposable, with that qube's Podman.
	w.write("bed/agent-dvm/env", "HOME="+w.path("home")+"\nXDG_RUNTIME_DIR="+w.path("run")+"\n")
	equal(t, w.sh("qubicle run --layer qubes --image tiny -- cat /etc/name"), "tiny\n")

	w.write("project/.devcontainer/devcontainer.json", "\ufeff// comment\r\n"+`{"image": "tiny", "runArgs": ["--privileged"],
		"mounts": ["source=/,target=/host,type=bind"], "initializeCommand": "touch planted",}`)
	equal(t, w.sh("fails 1 '/host: No such file' qubicle run --image devcontainer -- sh -c 'cat /etc/name; ls /host'; ls"), "tiny\nf\n")
	for _, image := range []string{w.path("home/root"), "--privileged", "~/root"} {
		w.write("project/.devcontainer/devcontainer.json", `{"image": "`+image+`"}`)
		w.start("qubicle run --image devcontainer -- true").exits(125, "not the name of an image")
	}

	s := w.onTerminal("exec qubicle run --image tiny -- sh -c 'stty size; sleep 600'")
	s.prints("30 100")
	s.press("\x03")
	s.exits(130)

	equal(t, len(w.probe(0, "--layer container,sandbox")["container"].Results), 12)
	equal(t, strings.Join(w.probe(1, "--layer qubes")["qubes"].Broken, " "), "share-kernel") // the stand-in has no Xen
	w.configure("[profile.default]\nmemory = \"200MiB\"\n")
	w.start("qubicle run --image tiny -- dd if=/dev/zero of=/dev/null bs=400M count=1").exits(137, "memory limit")

	w.noContainerIsLeft()
	equal(t, len(leftovers(w.dir)), 0)
	for _, flags := range []string{"", "--no-sandbox"} {
		p := w.start("exec qubicle run --image tiny " + flags + " -- sh -c 'echo ready; sleep 600'")
		p.prints("ready")
		equal(t, strings.Count(w.sh("podman ps -q"), "\n"), 1)
		guest := p.below("serve qubicle.Run")
		must(t, syscall.Kill(guest, syscall.SIGKILL))
		must(t, p.cmd.Process.Kill())
		w.noContainerIsLeft()
	}
}
