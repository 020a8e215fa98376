package harness

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"syscall"

	"qubicle/vm-side/host/probe"
)

// WithPodman gives the world its own Podman, a root folder ~/root with nothing
// but BusyBox, and the image "tiny" made from it.
func (w *World) WithPodman() {
	w.T.Cleanup(func() {
		_ = w.Command("podman rm -f -t 0 --all || true; podman unshare sh -c 'umount ~/.local/share/containers/storage/overlay; rm -rf ~/.local/share/containers'").Run()
	})
	w.Sh(`mkdir -p ~/root/{bin,etc,opt/tools}; cd ~/root
		cp "$(command -v busybox)" bin; for name in $(bin/busybox --list); do ln -s busybox "bin/$name" 2>/dev/null || true; done
		echo tiny >etc/name; printf '#!/bin/sh\necho tool\n' >opt/tools/tool; chmod +x opt/tools/tool
		tar -c --owner=0 --group=0 . | podman import -q --change 'ENV PATH=/opt/tools:/bin' --change 'ENTRYPOINT ["false"]' - tiny`)
}

// Probe runs qubicle probe, which must exit with status, and returns its columns by layer.
func (w *World) Probe(status int, flags string) map[string]probe.Column {
	p := w.Start("qubicle probe --json " + flags)
	p.Exits(status)
	var columns []probe.Column
	if err := json.Unmarshal([]byte(p.Stdout.String()), &columns); err != nil {
		w.T.Fatalf("%v: %s", err, p)
	}
	byLayer := map[string]probe.Column{}
	for _, c := range columns {
		byLayer[c.Layer] = c
	}
	return byLayer
}

// AwaitCheckpoint waits until a run has a checkpoint with one changed file.
func (w *World) AwaitCheckpoint() {
	Eventually(w.T, func() bool { return strings.Contains(w.Sh("qubicle list"), "checkpoint  1 file") }, "a checkpoint")
}

// killPause ends the process that any command of a rootless Podman leaves behind.
func (w *World) killPause() {
	pause, _ := os.ReadFile(w.Path("run/libpod/tmp/pause.pid"))
	if pid, err := strconv.Atoi(string(pause)); err == nil {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}
