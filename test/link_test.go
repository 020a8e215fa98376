package test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"qubicle/dom0/prompt"
)

func init() { roles["cutter"] = cutter }

// cutter runs a service, and after so many bytes in one direction cuts its link
// or kills it. Once the service has ended it writes down how many bytes passed.
func cutter(args []string) error {
	direction, how, tally, service := args[0], args[2], args[3], exec.Command(args[4], args[5:]...)
	limit, err := strconv.ParseInt(args[1], 10, 64)
	in, inErr := service.StdinPipe()
	out, outErr := service.StdoutPipe()
	service.Stderr, service.Env = os.Stderr, slices.DeleteFunc(os.Environ(), func(e string) bool { return strings.HasPrefix(e, roleVariable) })
	if err := errors.Join(err, inErr, outErr, service.Start()); err != nil {
		return err
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	passed := make(chan int64, 1)
	pass := func(name string, to io.WriteCloser, from io.Reader) {
		defer to.Close()
		if name != direction {
			_, _ = io.Copy(to, from)
			return
		}
		n, err := io.CopyN(to, from, limit)
		passed <- n
		if err != nil {
			return
		}
		if how == "kill" {
			_ = service.Process.Kill()
		}
		_ = errors.Join(in.Close(), out.Close(), syscall.Shutdown(0, syscall.SHUT_RDWR), syscall.Shutdown(1, syscall.SHUT_RDWR))
	}
	go pass("in", in, os.Stdin)
	pass("out", os.Stdout, out)
	_ = service.Wait()
	return os.WriteFile(tally, fmt.Append(nil, <-passed), 0o600)
}

// allowAll presses Once on every prompt.
func (n *notifier) allowAll() {
	go func() {
		for {
			select {
			case shown := <-n.shown:
				time.Sleep(prompt.FirstMoment)
				_ = n.conn.Emit(notificationsPath, notifications+".ActionInvoked", shown.id, "once") // the test may be over
			case <-n.t.Context().Done():
				return
			}
		}
	}()
}

const cutsPerLink = 8

// TestALinkCutAnywhere ends each service's call at seeded places, from its first
// byte to its last. What was asked for must then be whole, or fail and say so.
func TestALinkCutAnywhere(t *testing.T) {
	t.Parallel()
	const (
		commit = "git commit -qS --allow-empty -m m || exit 9; git verify-commit HEAD"
		work   = "seq 40000 >f; "
	)
	for _, c := range []struct {
		qube, service, action, script string
		failed                        int
	}{
		{"agent-dvm", "qubicle.Run", "deny", "git add f; git commit -qm f", 125},
		{"agent-gateway", "qubicle.Gateway", "deny", "curl -fsS -o /tmp/f http://$0 || exit 9; cmp f /tmp/f", 9},
		{"agent-vault", "qubicle.Sign", "allow", commit, 9},
		{"dom0", "qubicle.Approve", "ask", commit, 9},
	} {
		for seed, direction := range []string{"in", "out"} {
			t.Run(c.service+"/"+direction, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t)
				w.withKeys()
				w.withNotifier().allowAll()
				whole := w.sh("seq 40000")
				server := serveTCP(t, func(c *net.TCPConn) { // only its end delimits the reply
					_, _ = http.ReadRequest(bufio.NewReader(c))
					fmt.Fprint(c, "HTTP/1.0 200 OK\r\n\r\n", whole)
				})
				w.gateway(fmt.Sprintf("allow = [%q]\n", server) + w.rule("key", fmt.Sprintf("use = [\"commit\"]\naction = %q", c.action)))
				rpc := "bed/" + c.qube + "/rpc/" + c.service
				w.sh(`head -c 100000 /dev/urandom >big; cp ../$1 ../real || cp $QREXEC_SERVICE_PATH/$2 ../real`, rpc, c.service)
				before := w.fingerprint("project", false)

				try := func(limit int, how string) (failed bool, passed int) {
					t.Logf("%s after %d bytes", how, limit)
					w.write(rpc, fmt.Sprintf("#!/bin/sh\n%s=cutter exec qubicle.test %s %d %s %s %s \"$@\"\n",
						roleVariable, direction, limit, how, w.path("tally"), w.path("real")))
					w.sh("chmod +x ../$1; rm -f ../tally", rpc)
					w.coolOff()
					p := w.start(`qubicle run --layer qubes -- sh -c "$1" $2`, work+c.script, server)
					failed = p.status() != 0
					if failed {
						p.exits(c.failed)
						t.Log(&p.stderr)
						if !explained.MatchString(p.stderr.String()) {
							t.Fatalf("no clear message: %s", p)
						}
					}
					eventually(t, func() bool { // the service has ended
						tally, _ := os.ReadFile(w.path("tally"))
						passed, _ = strconv.Atoi(string(tally))
						return len(tally) > 0
					}, "the end of the service")
					equal(t, w.fingerprint("project", false), before)
					if strings.Contains(p.stderr.String(), "1 file changed") {
						equal(t, w.sh("qubicle apply; cat f; qubicle undo"), whole)
					} else {
						equal(t, failed && c.service == "qubicle.Run", true)
					}
					if how == "kill" && c.service == "qubicle.Run" {
						w.sh("qubicle run -- true") // a disposable's folder would have gone with it
					}
					equal(t, len(leftovers(w.dir)), 0)
					return failed, passed
				}

				failed, total := try(1<<30, "cut")
				equal(t, failed, false)
				random, failures := rand.New(rand.NewPCG(1, uint64(seed))), 0
				limits := []int{0, random.IntN(min(total, 200)), total - 1}
				for len(limits) < cutsPerLink {
					limits = append(limits, random.IntN(total))
				}
				for i, limit := range limits {
					if failed, _ := try(limit, []string{"kill", "cut"}[i%2]); failed {
						failures++
					}
				}
				if failures < cutsPerLink/2 {
					t.Errorf("only %d of %d cuts were felt", failures, cutsPerLink)
				}
			})
		}
	}
}

// explained matches what the person is told about a call that has ended.
var explained = regexp.MustCompile(`the guest died|qubicle\.\S+ to \S+ ended|no (network|keys) for this run|curl: \(|the vault could not be reached|dom0 did not answer|dom0 cannot read the question`)
