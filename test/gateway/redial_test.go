package gateway

import (
	"fmt"
	"io"
	"net"
	"testing"

	"qubicle/test/harness"
)

func TestARunOutlastsMaxCall(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		server := harness.ServeTCP(t, func(c *net.TCPConn) {
			fmt.Fprintln(c, "served")
			_, _ = io.Copy(io.Discard, c)
		})
		w.ConfigureGateway(fmt.Sprintf("max_call = \"3s\"\nallow = [%q]\n", server))
		// The server never hangs up, so each connection lasts until its call ends.
		harness.Equal(t, w.Sh(`qubicle run $L -- sh -c 'for i in 1 2 3; do
			until socat -u TCP:$0 - 2>&- | grep served; do sleep 0.1; done; done' $1`, server), "served\nserved\nserved\n")
	})
}

func TestAGrantEndsWithItsCall(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		n := w.WithNotifier()
		w.ConfigureGateway("max_call = \"15s\"\n")
		// The name does not resolve, so a connection that is allowed fails in another way than one that is denied.
		p := w.Start(`qubicle run $L -- sh -c 'until curl -s http://host.invalid | grep "said no"; do echo again; sleep 0.5; done'`)
		harness.Contains(t, n.Answer("run").Body, "host.invalid:80")
		p.Prints("again\nagain\n")
		harness.Contains(t, n.Answer("deny").Body, "host.invalid:80")
		p.Exits(0)
	})
}
