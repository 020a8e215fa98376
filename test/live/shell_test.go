package live

import (
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestAShellHasTheAgentsConfinement(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Write("home/secret", "secret")
		w.Write("project/sub/describe", `pwd; id -u; env | grep -v '^\(_\|SHLVL\)=' | sort; readlink /proc/self/ns/*; ls /proc/self/fd
			grep -E '^(Cap|Seccomp|NoNewPrivs|SigBlk|SigIgn)' /proc/self/status; cat /proc/self/cgroup /proc/self/limits
			cat "$1" 2>&1; touch /usr/x 2>&1; unshare -U true 2>&1; ls /proc/1/fd 2>&1; echo end`)
		w.Sh(`cd sub; git init -q ..; qubicle run $L -d -- sh -c 'sh describe $0; exec sleep 600' ~/secret`)
		w.Until("qubicle output | grep -q ^end")
		got := w.Sh("qubicle shell -- sh describe ~/secret")
		harness.Equal(t, got, w.Sh("qubicle output"))
		harness.Contains(t, got, "/project/sub\n", "Seccomp:\t2", "secret: No such file")
	})
}

func TestAShellsStreamsAndStatus(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		startIdle(w)
		w.Sh("head -c 5000000 /dev/urandom >../data; qubicle shell -- cat <../data | cmp - ../data")
		harness.Equal(t, w.Sh(`qubicle shell -- printf '%s|' 'a b' '' $'\xff$HOME'`), "a b||\xff$HOME|")
		harness.Equal(t, w.Sh("echo 'echo $((1+1))' | qubicle shell"), "2\n")
		harness.Equal(t, w.Sh("qubicle shell -- yes | head -n 1"), "y\n")
		harness.Equal(t, w.Sh("yes | qubicle shell -- head -n 1"), "y\n")
		harness.Equal(t, w.Sh("qubicle shell -- sh -c 'sleep 600 & echo left'"), "left\n")
		w.Start("qubicle shell -- sh -c 'kill -9 $$'").Exits(137)
		w.Start("qubicle shell -- absent").Exits(127, "absent: command not found in the guest")
		w.Start("qubicle shell r ls").Exits(125, "the command must follow --: qubicle shell r -- ls")
		harness.Equal(t, w.Sh("qubicle output"), "")
	})
}

func TestAShellEndsWithItsClientAndLeavesTheRun(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		startIdle(w)
		const script = "exec qubicle shell -- sh -c 'echo ready; exec sleep 601'"
		p := w.Start(script + " </dev/zero") // input that nothing reads must not hold up the signal
		p.Prints("ready")
		harness.Must(w.T, p.Cmd.Process.Signal(syscall.SIGINT))
		p.Exits(130)

		p = w.Start(script)
		p.Prints("ready")
		harness.Must(w.T, p.Cmd.Process.Kill())
		w.Until(`qubicle shell -- sh -c '! grep -qa "60[1]" /proc/[0-9]*/cmdline'`)

		p = w.Start(script)
		p.Prints("ready")
		w.Sh("qubicle stop")
		p.Exits(125, "the run ended")
	})
}

func TestAnInteractiveShellHasJobControl(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	m := w.NewTmux(90, 20)
	m.Enter("qubicle shell; echo status $?")
	m.Shows("$ ")
	m.Enter(`stty size; sh -c 'echo sl""eeping; exec sleep 600'`)
	m.Shows("20 90\nsleeping")
	m.Do("send-keys", "C-z")
	m.Shows("Stopped")
	m.Enter("kill -9 %1; disown; exit 5")
	m.Shows("status 5")
}

func TestNoSandboxSeesAControlSocket(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	socket := strings.TrimSpace(w.Sh("find $RUNS -type s"))
	harness.Equal(t, w.Sh(`stat -c %a "$(dirname "$1")"`, socket), "700\n")
	w.Configure("[profile.default]\nread_only = [\"~/.local\"]\n")
	for _, command := range []string{"shell", "run", "exec"} {
		w.Start(`qubicle $1 -- ls "$2"`, command, socket).Exits(2, "No such file")
	}
}
