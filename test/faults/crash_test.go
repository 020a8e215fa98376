package faults

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"qubicle/test/harness"
)

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	// Git says "diskspace". Unrelated errors say "workspace" or "namespace".
	const full = `full='(?i)\b(disk)?space\b'; `
	for name, c := range map[string]struct{ small, script, want string }{
		"snapshot": {"home/.local", `head -c 9000000 /dev/urandom >big; fails 125 "$full" qubicle run -- true; ls $RUNS`, ""},
		"guest":    {"tmp", `head -c 9000000 /dev/urandom >big; fails 125 "$full" qubicle run -- true; ls $RUNS $TMPDIR | wc -l`, "3\n"},
		"return": {"home/.local", `fails 125 "$full" qubicle run -- sh -c 'echo early >f; read -r line; head -c 9000000 /dev/urandom >big' \
			< <(until qubicle list | grep -q 'checkpoint  1 file'; do sleep 0.1; done; echo); qubicle apply $(ls $RUNS)@1; cat f; qubicle drop $(ls $RUNS)`, "early\n"},
		"apply": {"project", `echo 1 >a; qubicle run -- sh -c 'echo 2 >a; (head -c 1 /dev/zero; head -c 9000000 /dev/urandom) >z'; fails 1 "$full" qubicle apply; ls -A; cat a`, "a\n1\n"},
		"store": {"home/.local", `echo 1 >a; qubicle run -- sh -c 'echo 2 >a'
			fails 1 "$full" cat /dev/zero >~/.local/filler; fails 1 "$full" qubicle apply; cat a
			rm ~/.local/filler; qubicle apply; cat a`, "1\n2\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.Configure(quickCheckpoints)
			p := w.Start(`mkdir -p "$1"; bwrap --dev-bind / / --size 4000000 --tmpfs "$1" --chdir "$PWD" bash -ec "$2"`, w.Path(c.small), full+c.script)
			p.Exits(0)
			harness.Equal(t, p.Stdout.String(), c.want)
			harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
		})
	}
}

// TestKillsAtEachPhase holds a run at a phase with a git that waits there.
func TestKillsAtEachPhase(t *testing.T) {
	t.Parallel()
	for _, phase := range []string{"write-tree", "read-tree", "ls-tree"} { // packing, unpacking, checking the result
		for _, victim := range []string{"caller", "guest"} {
			t.Run(phase+"/"+victim, func(t *testing.T) {
				harness.EachLayer(t, func(t *testing.T, w *harness.World) {
					w.Write("slow/git", fmt.Sprintf("#!/bin/sh\ncase \" $* \" in *' %s '*) if test -e %s/slow/hold; then touch %[2]s/there; "+
						"while test -e %[2]s/slow/hold; do sleep 0.1; done; fi;; esac; exec /usr/bin/git \"$@\"\n", phase, w.Dir))
					w.Sh("chmod +x ../slow/git; touch ../slow/hold; echo a >f; git init -q; git add f; git commit -qm f")
					w.Write("qubes/agent-dvm/env", "PATH="+w.Path("slow")+":"+w.Sh("echo $PATH"))
					before := w.Fingerprint("project", true)
					p := w.Start(`PATH=$PWD/../slow:$PATH exec qubicle run $L -- sh -c 'echo b >g'`)
					harness.Eventually(t, func() bool { return w.Sh("ls .. | grep there || true") != "" }, "the phase: %s", p)
					all := harness.Descendants(p.Cmd.Process.Pid)
					for pid, line := range all {
						if victim == "guest" && strings.Contains(line, "serve qubicle.Run") {
							harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
						}
					}
					if victim == "caller" {
						harness.Must(t, p.Cmd.Process.Kill())
					}
					w.Sh("rm ../slow/hold")
					<-p.Done
					harness.AllGone(t, all)
					inQube, killed := slices.Contains(w.Env, "L=--layer=qubes"), "signal: killed"
					if inQube {
						killed = "status 137"
					}
					switch {
					case victim == "caller":
						p.Exits(-1) // ended by a signal
					case p.Status() == 0: // the result had already arrived
						p.Exits(0, "1 file changed")
					default:
						p.Exits(125, killed)
					}
					harness.Equal(t, w.Fingerprint("project", true), before)
					// The next command clears what a kill left in the store.
					harness.Equal(t, w.Sh(`find $RUNS -mindepth 1 -maxdepth 1 -exec touch -d '2 minutes ago' {} +
						qubicle list >/dev/null; find $RUNS -name scratch -o -name 'tmp*'`), "")
					if victim == "guest" && inQube {
						w.Sh("qubicle run -- true") // a disposable's folder would have gone with it
					}
					harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
				})
			})
		}
	}
}

// TestAPauseOfAMinute stops each party in a run of its own, which then needs them all.
func TestAPauseOfAMinute(t *testing.T) {
	t.Parallel()
	server := harness.ServeTCP(t, func(c *net.TCPConn) { fmt.Fprintln(c, "served") })
	var resume []func()
	for _, party := range []string{"", "serve qubicle.Run", "@dispvm:agent-dvm qubicle.Run", "serve qubicle.Gateway", "serve qubicle.Sign"} {
		w := harness.NewWorld(t)
		w.WithKeys()
		w.Configure(quickCheckpoints + fmt.Sprintf("[profile.default.gateway]\nallow = [%q]\n", server) + w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
		w.Write("qubes/agent-gateway/env", "HOME="+w.Path("home")+"\n")
		p := w.Start(`exec qubicle run --layer qubes -- sh -ec 'echo ready; read -r line; socat -u TCP:$0 - | tee f; git commit -qS --allow-empty -m m' $1 \
			< <(until test -e ../go; do sleep 1; done; echo)`, server)
		p.Prints("ready")
		pid := p.Cmd.Process.Pid
		if party != "" {
			pid = w.Service(party)
		}
		harness.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
		w.Write("go", "")
		resume = append(resume, func() {
			harness.Must(t, syscall.Kill(pid, syscall.SIGCONT))
			p.Exits(0, "1 file changed")
			harness.Equal(t, p.Stdout.String(), "ready\nserved\n")
		})
	}
	time.Sleep(time.Minute)
	for _, each := range resume {
		each()
	}
}

func TestTheDeathOfAService(t *testing.T) {
	t.Parallel()
	const sign = "git commit -qS --allow-empty -m m"
	for victim, c := range map[string]struct{ script, said string }{
		"serve qubicle.Gateway": {"curl -sS http://$0", "curl: ("},
		"serve qubicle.Sign":    {sign, "the vault could not be reached, or hung up"},
		"serve qubicle.Approve": {sign, "dom0 did not answer"},
	} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.WithKeys()
			n := w.WithNotifier()
			reached := make(chan struct{}, 1)
			server := harness.ServeTCP(t, func(c *net.TCPConn) {
				fmt.Fprint(c, "HTTP/1.0 200 OK\r\n\r\nthe start of a reply that only its end delimits")
				reached <- struct{}{}
				_, _ = io.Copy(io.Discard, c)
			})
			w.ConfigureGateway(fmt.Sprintf("allow = [%q]\n", server) + w.VaultRule("key", "use = [\"commit\"]\naction = \"ask\""))
			p := w.Start(`exec qubicle run --layer qubes -- sh -c "echo work >f; $1 || exit 9" $2`, c.script, server)
			select {
			case <-reached:
			case <-n.Shown:
			case <-p.Done:
			}
			all := harness.Descendants(p.Cmd.Process.Pid)
			harness.Must(t, syscall.Kill(w.Service(victim), syscall.SIGKILL))
			p.Exits(9, c.said, "1 file changed")
			harness.AllGone(t, all)
		})
	}
}

func TestAFloodOfQuestions(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		n := w.WithNotifier()
		w.ConfigureGateway("")
		p := w.Start(`qubicle run $L -- curl -s -Z --parallel-immediate --parallel-max 30 'http://h[1-30].example.com'`)
		n.Answer("deny")
		prompts := 1
		for done := false; !done; {
			select {
			case shown := <-n.Shown: // a busy machine may outlast the cool-down
				prompts++
				n.Press(shown, "deny")
			case <-p.Done:
				done = true
			}
		}
		if denied := strings.Count(p.Stdout.String(), "the gateway denied"); denied != 30 || prompts > 10 {
			t.Errorf("%d prompts and %d denials", prompts, denied)
		}
	})
}
