package faults

import (
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

// TestKillsDuringEachOperation kills each party of a detached run while a client is using it.
func TestKillsDuringEachOperation(t *testing.T) {
	t.Parallel()
	for victim, c := range map[string]struct{ state, said string }{
		"holder":  {"lost, checkpoint", "the process that held the run was killed"},
		"guest":   {"lost, checkpoint", "the guest died"},
		"clients": {"exit 143", "1 file changed"},
	} {
		t.Run(victim, func(t *testing.T) {
			harness.EachLayer(t, func(t *testing.T, w *harness.World) {
				w.Configure(quickCheckpoints)
				w.Sh(`qubicle run $L -d --name r -- sh -c 'echo work >f; head -c 50000000 /dev/zero >/tmp/big; echo ready; exec socat TCP-LISTEN:7000,fork EXEC:yes'`)
				w.Until("qubicle output | grep -q ready")
				w.AwaitCheckpoint()
				address := strings.TrimSpace(w.Sh("qubicle forward r 7000 | cut -d/ -f3"))
				attached := w.OnTerminal("exec qubicle attach")
				clients := []*harness.Process{
					attached.Process, w.Start("exec qubicle wait"), w.Start("exec qubicle output -f"),
					w.Start("exec qubicle shell -- sh -c 'echo ready; exec sleep 600'"),
					w.Start("exec socat -u TCP:$1,retry=50,interval=0.1 SYSTEM:'head -c 2; echo ready; cat >/dev/null'", address),
				}
				for _, client := range clients[2:] {
					client.Prints("ready")
				}
				harness.Eventually(t, func() bool { return !attached.IsCooked() }, "the attach")
				// These are at any point of their work when the kill comes.
				for _, command := range []string{"diff", "sync", "cp :/tmp/big ../big"} {
					clients = append(clients, w.Start("exec qubicle "+command))
				}

				holder := w.Holder()
				all := harness.Descendants(holder)
				all[holder] = "the holder"
				switch victim {
				case "holder":
					harness.Must(t, syscall.Kill(holder, syscall.SIGKILL))
				case "guest":
					harness.Must(t, syscall.Kill(harness.OldestBelow(t, holder, "serve qubicle.Run"), syscall.SIGKILL))
				default:
					for _, client := range clients {
						_ = client.Cmd.Process.Kill() // a short one may have ended
					}
					w.Sh("qubicle shell -- true; qubicle stop")
				}
				for _, client := range clients {
					client.Status()
				}
				harness.AllGone(t, all)
				harness.Equal(t, attached.IsCooked(), victim != "clients")
				w.Start("socat -u /dev/null TCP:$1", address).Exits(1, "Connection refused")
				harness.Contains(t, w.Sh("qubicle show"), "state   "+c.state+"\n", c.said)
				harness.Equal(t, w.Sh("qubicle list >/dev/null; find $RUNS -type s; qubicle resume -- cat f"), "work\n")
				harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
			})
		})
	}
}

func TestAForegroundRunSaysThatItsHolderDied(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	s := w.OnTerminal(`exec qubicle run -- sh -c 'printf "\033[>1uready"; sleep 600'`)
	s.Prints("ready")
	harness.Must(t, syscall.Kill(w.Holder(), syscall.SIGKILL))
	s.Exits(125)
	s.Prints("\x1b[<u")
	s.Prints("the process that held the run has died (signal: killed)")
	harness.Equal(t, s.IsCooked(), true)
}

func TestARunReturnsItsWorkBeforeTheReaperComes(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("qubesdb/qubesdb-read", "#!/bin/sh\ntest \"$1\" = /vm-config/qubicle-max-life && echo 8\n")
	w.Write("qubes/agent-dvm/env", "PATH="+w.Path("qubesdb")+":"+w.Sh("chmod +x ../qubesdb/*; echo $PATH"))
	w.Start("qubicle run --layer qubes -- sh -c 'touch f; sleep 600'").
		Exits(124, "dom0 will soon kill this disposable", "dom0 was about to kill its disposable", "qubicle resume", "1 file changed")
}
