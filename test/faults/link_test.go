package faults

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

	"qubicle/test/harness"
)

func init() { harness.Helpers["cut-link"] = cutLink }

// cutLink runs a service, and after so many bytes in one direction cuts its link
// or kills it. Once the service has ended it writes down how many bytes passed.
func cutLink(args []string) error {
	direction, how, tally, service := args[0], args[2], args[3], exec.Command(args[4], args[5:]...)
	limit, err := strconv.ParseInt(args[1], 10, 64)
	in, inErr := service.StdinPipe()
	out, outErr := service.StdoutPipe()
	service.Stderr, service.Env = os.Stderr, slices.DeleteFunc(os.Environ(), func(e string) bool { return strings.HasPrefix(e, harness.HelperVariable) })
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
				w := harness.NewWorld(t)
				w.WithKeys()
				w.WithNotifier().AllowAll()
				whole := w.Sh("seq 40000")
				server := harness.ServeTCP(t, func(c *net.TCPConn) { // only its end delimits the reply
					_, _ = http.ReadRequest(bufio.NewReader(c))
					fmt.Fprint(c, "HTTP/1.0 200 OK\r\n\r\n", whole)
				})
				w.ConfigureGateway(fmt.Sprintf("allow = [%q]\n", server) + w.VaultRule("key", fmt.Sprintf("use = [\"commit\"]\naction = %q", c.action)))
				rpc := "qubes/" + c.qube + "/rpc/" + c.service
				w.Sh(`head -c 100000 /dev/urandom >big; cp ../$1 ../real || cp $QREXEC_SERVICE_PATH/$2 ../real`, rpc, c.service)
				before := w.Fingerprint("project", false)

				try := func(limit int, how string) (failed bool, passed int) {
					t.Logf("%s after %d bytes", how, limit)
					w.Write(rpc, fmt.Sprintf("#!/bin/sh\n%s=cut-link exec qubicle.test %s %d %s %s %s \"$@\"\n",
						harness.HelperVariable, direction, limit, how, w.Path("tally"), w.Path("real")))
					w.Sh("chmod +x ../$1; rm -f ../tally", rpc)
					w.EndRefusalPause()
					p := w.Start(`qubicle run --layer qubes -- sh -c "$1" $2`, work+c.script, server)
					failed = p.Status() != 0
					if failed {
						p.Exits(c.failed)
						t.Log(&p.Stderr)
						if !explained.MatchString(p.Stderr.String()) {
							t.Fatalf("no clear message: %s", p)
						}
					}
					harness.Eventually(t, func() bool { // the service has ended
						tally, _ := os.ReadFile(w.Path("tally"))
						passed, _ = strconv.Atoi(string(tally))
						return len(tally) > 0
					}, "the end of the service")
					harness.Equal(t, w.Fingerprint("project", false), before)
					if strings.Contains(p.Stderr.String(), "1 file changed") {
						harness.Equal(t, w.Sh("qubicle apply; cat f; qubicle undo"), whole)
					} else {
						harness.Equal(t, failed && c.service == "qubicle.Run", true)
					}
					if how == "kill" && c.service == "qubicle.Run" {
						w.Sh("qubicle run -- true") // a disposable's folder would have gone with it
					}
					harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
					return failed, passed
				}

				failed, total := try(1<<30, "cut")
				harness.Equal(t, failed, false)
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
					t.Errorf("only %d of %d cuts caused a failure", failures, cutsPerLink)
				}
			})
		}
	}
}

// explained matches what the person is told about a call that has ended.
var explained = regexp.MustCompile(`the guest died|qubicle\.\S+ to \S+ ended|no (network|keys) for this run|curl: \(|the vault could not be reached|dom0 did not answer|dom0 cannot read the question`)
