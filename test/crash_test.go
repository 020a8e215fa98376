package test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAnInterruptedApplyIsWhollyBeforeOrAfter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(`mkdir old; for f in a b c old/d; do echo 1 >$f; done; chmod 600 old/d
		qubicle run -- sh -c 'echo 2 | tee a b; rm -r c old; mkdir -p new/er c; echo 2 | tee new/er/e c/f'`)
	state := func() string { return w.fingerprint("project", false) + w.sh("find . -printf '%p %m\n' | sort") }
	before := state()
	w.sh("qubicle apply")
	after := state()
	w.sh("qubicle undo")

	rolledBack := 0
	for _, call := range []string{"renameat", "renameat2", "unlinkat", "mkdirat", "fchmod"} {
		for nth := 1; nth <= 6; nth++ {
			said := w.sh(`strace -f -b execve -o /dev/null -e trace=$1 -e inject=$1:signal=KILL:when=$2 qubicle apply || test $? = 137; qubicle list 2>&1`, call, fmt.Sprint(nth))
			rolledBack += strings.Count(said, "rolled back")
			if strings.Contains(said, "applied") {
				equal(t, state(), after)
				w.sh("qubicle undo")
			}
			equal(t, state(), before)
		}
	}
	if rolledBack == 0 {
		t.Error("no apply was interrupted half-way")
	}
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	// Git says "diskspace". Unrelated errors say "workspace" or "namespace".
	const full = `full='(?i)\b(disk)?space\b'; `
	for name, c := range map[string]struct{ small, script, want string }{
		"snapshot": {"home/.local", `head -c 9000000 /dev/urandom >big; fails 125 "$full" qubicle run -- true; ls $RUNS`, ""},
		"guest":    {"tmp", `head -c 9000000 /dev/urandom >big; fails 125 "$full" qubicle run -- true; ls $RUNS $TMPDIR | wc -l`, "3\n"},
		"return": {"home/.local", `fails 125 "$full" qubicle run -- sh -c 'echo early >f; read -r line; head -c 9000000 /dev/urandom >big' \
			< <(until qubicle list | grep -q 'checkpoint  1 file'; do sleep 0.1; done; echo); qubicle apply; cat f`, "early\n"},
		"apply": {"project", `echo 1 >a; qubicle run -- sh -c 'echo 2 >a; head -c 9000000 /dev/urandom >z'; fails 1 "$full" qubicle apply; ls -A; cat a`, "a\n1\n"},
		"store": {"home/.local", `echo 1 >a; qubicle run -- sh -c 'echo 2 >a'
			fails 1 "$full" cat /dev/zero >~/.local/filler; fails 1 "$full" qubicle apply; cat a
			rm ~/.local/filler; qubicle apply; cat a`, "1\n2\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.configure(quickCheckpoints)
			p := w.start(`mkdir -p "$1"; bwrap --dev-bind / / --size 4000000 --tmpfs "$1" --chdir "$PWD" bash -ec "$2"`, w.path(c.small), full+c.script)
			p.exits(0)
			equal(t, p.stdout.String(), c.want)
			equal(t, len(leftovers(w.dir)), 0)
		})
	}
}

// TestKillsAtEachPhase holds a run at a phase with a git that waits there.
func TestKillsAtEachPhase(t *testing.T) {
	t.Parallel()
	for _, phase := range []string{"write-tree", "read-tree", "ls-tree"} { // packing, unpacking, checking the result
		for _, victim := range []string{"caller", "guest"} {
			t.Run(phase+"/"+victim, func(t *testing.T) {
				eachLayer(t, func(t *testing.T, w *world) {
					w.write("slow/git", fmt.Sprintf("#!/bin/sh\ncase \" $* \" in *' %s '*) if test -e %s/slow/hold; then touch %[2]s/there; "+
						"while test -e %[2]s/slow/hold; do sleep 0.1; done; fi;; esac; exec /usr/bin/git \"$@\"\n", phase, w.dir))
					w.sh("chmod +x ../slow/git; touch ../slow/hold; echo a >f; git init -q; git add f; git commit -qm f")
					w.write("bed/agent-dvm/env", "PATH="+w.path("slow")+":"+w.sh("echo $PATH"))
					before := w.fingerprint("project", true)
					p := w.start(`PATH=$PWD/../slow:$PATH exec qubicle run $L -- sh -c 'echo b >f'`)
					eventually(t, func() bool { return w.sh("ls .. | grep there || true") != "" }, "the phase: %s", p)
					all := descendants(p.cmd.Process.Pid)
					for pid, line := range all {
						if victim == "guest" && strings.Contains(line, "serve qubicle.Run") {
							must(t, syscall.Kill(pid, syscall.SIGKILL))
						}
					}
					if victim == "caller" {
						must(t, p.cmd.Process.Kill())
					}
					w.sh("rm ../slow/hold")
					<-p.done
					allGone(t, all)
					inQube, killed := slices.Contains(w.env, "L=--layer=qubes"), "signal: killed"
					if inQube {
						killed = "status 137"
					}
					switch {
					case victim == "caller":
						p.exits(-1) // ended by a signal
					case p.status() == 0: // the result had already arrived
						p.exits(0, "1 file changed")
					default:
						p.exits(125, killed)
					}
					equal(t, w.fingerprint("project", true), before)
					// The next command clears what a kill left in the store.
					equal(t, w.sh(`find $RUNS -mindepth 1 -maxdepth 1 -exec touch -d '2 minutes ago' {} +
						qubicle list >/dev/null; find $RUNS -name scratch -o -name 'tmp*'`), "")
					if victim == "guest" && inQube {
						w.sh("qubicle run -- true") // a disposable's folder would have gone with it
					}
					equal(t, len(leftovers(w.dir)), 0)
				})
			})
		}
	}
}

// TestAPauseOfAMinute stops each party in a run of its own, which then needs them all.
func TestAPauseOfAMinute(t *testing.T) {
	t.Parallel()
	server := serveTCP(t, func(c *net.TCPConn) { fmt.Fprintln(c, "served") })
	var resume []func()
	for _, party := range []string{"", "serve qubicle.Run", "@dispvm:agent-dvm qubicle.Run", "serve qubicle.Gateway", "serve qubicle.Sign"} {
		w := newWorld(t)
		w.withKeys()
		w.configure(quickCheckpoints + fmt.Sprintf("[profile.default.gateway]\nallow = [%q]\n", server) + w.rule("key", "use = [\"commit\"]\naction = \"allow\""))
		w.write("bed/agent-gateway/env", "HOME="+w.path("home")+"\n")
		p := w.start(`exec qubicle run --layer qubes -- sh -ec 'echo ready; read -r line; socat -u TCP:$0 - | tee f; git commit -qS --allow-empty -m m' $1 \
			< <(until test -e ../go; do sleep 1; done; echo)`, server)
		p.prints("ready")
		pid := p.cmd.Process.Pid
		if party != "" {
			pid = w.service(party)
		}
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
		w.write("go", "")
		resume = append(resume, func() {
			must(t, syscall.Kill(pid, syscall.SIGCONT))
			p.exits(0, "1 file changed")
			equal(t, p.stdout.String(), "ready\nserved\n")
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
			w := newWorld(t)
			w.withKeys()
			n := w.withNotifier()
			reached := make(chan struct{}, 1)
			server := serveTCP(t, func(c *net.TCPConn) {
				fmt.Fprint(c, "HTTP/1.0 200 OK\r\n\r\nthe start of a reply that only its end delimits")
				reached <- struct{}{}
				_, _ = io.Copy(io.Discard, c)
			})
			w.gateway(fmt.Sprintf("allow = [%q]\n", server) + w.rule("key", "use = [\"commit\"]\naction = \"ask\""))
			p := w.start(`exec qubicle run --layer qubes -- sh -c "echo work >f; $1 || exit 9" $2`, c.script, server)
			select {
			case <-reached:
			case <-n.shown:
			case <-p.done:
			}
			all := descendants(p.cmd.Process.Pid)
			must(t, syscall.Kill(w.service(victim), syscall.SIGKILL))
			p.exits(9, c.said, "1 file changed")
			allGone(t, all)
		})
	}
}

func TestAFloodOfQuestions(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		n := w.withNotifier()
		w.gateway("")
		p := w.start(`qubicle run $L -- curl -s -Z --parallel-immediate --parallel-max 30 'http://h[1-30].example.com'`)
		n.answer("deny")
		prompts := 1
		for done := false; !done; {
			select {
			case shown := <-n.shown: // a busy machine may outlast the cool-down
				prompts++
				n.press(shown, "deny")
			case <-p.done:
				done = true
			}
		}
		if denied := strings.Count(p.stdout.String(), "the gateway denied"); denied != 30 || prompts > 10 {
			t.Errorf("%d prompts and %d denials", prompts, denied)
		}
	})
}
