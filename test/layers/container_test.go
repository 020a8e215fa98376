package layers

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func noContainerIsLeft(w *harness.World) {
	harness.Eventually(w.T, func() bool { return w.Sh("podman ps -aq") == "" }, "the container's removal")
}

func TestContainers(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Sh("echo a >f; git init -q; git add f; git commit -qm one")
	const inspect = `-- sh -c 'cat /etc/name; id -u; grep -E "^(CapEff|CapBnd|NoNewPrivs):" /proc/self/status | cut -f2; sed -n "s/:.*//p" /proc/net/dev
		touch /etc/new 2>&1 && echo writable; find / -xdev -type s; echo b >>f' | xargs`
	const powerless = "0000000000000000 0000000000000000 1 lo"
	const root = "tiny 0 00000000800405fb 00000000800405fb 0 lo writable\n"
	confined := fmt.Sprintf("tiny %d %s touch: /etc/new: Read-only file system\n", os.Getuid(), powerless)
	for flags, want := range map[string]string{
		"--image tiny":                     confined,
		"--layer container --image ~/root": confined,
		"--image tiny --no-sandbox":        root,
		"--image ~/root --no-sandbox":      root,
	} {
		harness.Equal(t, w.Sh("qubicle run --apply "+flags+" "+inspect), want)
	}
	w.Sh("mkdir -p ~/.cargo/bin ~/.rustup; touch ~/.rustup/settings.toml")
	harness.Equal(t, w.Sh("grep -c b f; ls ~/root/etc; qubicle run --image tiny -- tool; qubicle run --layer container -- git log --format=%s"), "4\nname\ntool\none\n")
	w.Start("qubicle run --image tiny -- unshare -U true").Exits(1, "unshare", "Operation not permitted") // the sandbox is inside
	w.Start("qubicle run --image absent -- true").Exits(125, "downloads nothing")
	w.Start("qubicle run --no-sandbox -- true").Exits(125, "--layer container")
	w.Start("qubicle run --layer sandbox --image tiny -- true").Exits(125, "has no image")
	w.Start("qubicle run --layer qubes --no-sandbox -- true").Exits(125, "user=root")

	// Inside a disposable, with that qube's Podman.
	w.Write("qubes/agent-dvm/env", "HOME="+w.Path("home")+"\nXDG_RUNTIME_DIR="+w.Path("run")+"\n")
	harness.Equal(t, w.Sh("qubicle run --layer qubes --image tiny -- cat /etc/name"), "tiny\n")

	w.Write("project/.devcontainer/devcontainer.json", "\ufeff// comment\r\n"+`{"image": "tiny", "runArgs": ["--privileged"],
		"mounts": ["source=/,target=/host,type=bind"], "initializeCommand": "touch planted",}`)
	harness.Equal(t, w.Sh("fails 1 '/host: No such file' qubicle run --image devcontainer -- sh -c 'cat /etc/name; ls /host'; ls"), "tiny\nf\n")
	for _, image := range []string{w.Path("home/root"), "--privileged", "~/root"} {
		w.Write("project/.devcontainer/devcontainer.json", `{"image": "`+image+`"}`)
		w.Start("qubicle run --image devcontainer -- true").Exits(125, "not the name of an image")
	}

	s := w.OnTerminal("exec qubicle run --image tiny -- sh -c 'stty size; sleep 600'")
	s.Prints("30 100")
	s.Press("\x03")
	s.Exits(130)

	harness.Equal(t, len(w.Probe(0, "--layer container,sandbox")["container"].Results), 12)
	harness.Equal(t, strings.Join(w.Probe(1, "--layer qubes")["qubes"].Broken, " "), "share-kernel") // the stand-in has no Xen
	w.Configure("[profile.default]\nmemory = \"200MiB\"\n")
	w.Start("qubicle run --image tiny -- dd if=/dev/zero of=/dev/null bs=400M count=1").Exits(137, "memory limit")

	noContainerIsLeft(w)
	harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
	for _, flags := range []string{"", "--no-sandbox"} {
		p := w.Start("exec qubicle run --image tiny " + flags + " -- sh -c 'echo ready; sleep 600'")
		p.Prints("ready")
		harness.Equal(t, strings.Count(w.Sh("podman ps -q"), "\n"), 1)
		guest := p.Descendant("serve qubicle.Run")
		harness.Must(t, syscall.Kill(guest, syscall.SIGKILL))
		harness.Must(t, p.Cmd.Process.Kill())
		noContainerIsLeft(w)
	}
}

func TestLiveCommandsInAContainer(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--image tiny", "--image tiny --no-sandbox"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.WithPodman()
			w.Configure("[profile.default]\nkeep = [\"~/notes\"]\n")
			w.TourLiveCommands(flags)
			noContainerIsLeft(w)
		})
	}
}

func TestAReadOnlyFileOfTheProjectComesBackUnchanged(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Configure(fmt.Sprintf("[profile.default]\nread_only = [%q]\n", w.Path("project/f")))
	w.Sh("echo mine >f; git init -q; git add f; git commit -qm one")
	for _, flags := range []string{"", "--image tiny", "--image tiny --no-sandbox"} {
		harness.Equal(t, w.Sh("qubicle run --apply "+flags+" -- cat f; git status --short"), "mine\n")
	}
	w.Start("git rm -q --cached f; git commit -qm untracked; qubicle run --clean -- cat f").Exits(0, "no changes")
	w.Configure(fmt.Sprintf("[profile.default]\nread_only = [%q]\n", w.Path("project/d")))
	harness.Equal(t, w.Sh("mkdir d; touch d/old; qubicle run --image tiny --apply -- touch /workspace/d/new; ls d"), "new\nold\n")
}
