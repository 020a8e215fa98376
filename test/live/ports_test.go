package live

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"qubicle/test/harness"
)

// servers has an echo that answers only after the end of its input, on IPv6 alone, and a
// WebSocket server that echoes frames.
const servers = `socat -t 100 TCP6-LISTEN:7000,bind=[::1],fork SYSTEM:'cat >/tmp/$$; cat /tmp/$$' & exec qubicle.test`

func init() {
	harness.Helpers["websocket"] = func([]string) error {
		return http.ListenAndServe("127.0.0.1:3000", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	}
}

func TestPublishedPorts(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		port := harness.FreePort(t)
		w.Sh(`cp "$(command -v qubicle.test)" .`)
		p := w.Start(`qubicle run $L -d --name r --publish 3000 --publish $1:7000 -- env $2=websocket sh -c "PATH=.:\$PATH; $3"`, port, harness.HelperVariable, servers)
		p.Exits(0, "has that browser's network", "port 7000 of the run is at http://127.0.0.1:"+port+"/")
		w.Until(`test "$(echo a | socat -t 100 - TCP:127.0.0.1:$1)" = a`, port)
		w.Sh(`head -c 5000000 /dev/urandom >../data; socat -t 100 - TCP:127.0.0.1:$1 <../data | cmp - ../data`, port)

		again := w.Start("qubicle forward r 3000")
		again.Exits(0)
		harness.Equal(t, strings.Contains(again.Stderr.String(), "browser"), false)
		address := strings.TrimSuffix(strings.TrimPrefix(again.Stdout.String(), "http://"), "/\n")
		harness.Contains(t, p.Stderr.String(), address)
		own := netip.MustParseAddrPort(address)
		harness.Equal(t, own.Addr().IsLoopback() && own.Addr().String() != "127.0.0.1" && own.Port() == 3000, true)

		var conn *websocket.Conn
		harness.Eventually(t, func() bool {
			conn, _ = websocket.Dial("ws://"+address+"/", "", "http://"+address)
			return conn != nil
		}, "the WebSocket server")
		defer conn.Close()
		for _, message := range []string{"one", "two"} {
			var echoed string
			harness.Must(t, errors.Join(websocket.Message.Send(conn, message), websocket.Message.Receive(conn, &echoed)))
			harness.Equal(t, echoed, message)
		}

		listening := `ss -Hltnp | grep "pid=$1," | awk '{print $4}' | sort`
		harness.Equal(t, w.Sh(listening, strconv.Itoa(w.Holder())), w.Sh(`printf '%s\n' 127.0.0.1:$1 $2 | sort`, port, address))
		w.Sh("qubicle stop r")
		w.Start("socat -u /dev/null TCP:$1", address).Exits(1, "Connection refused")
	})
}

func TestPortsThatCannotBePublished(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	for _, text := range []string{"0", "65536", "http", "0.0.0.0:80:80", "80:", ":80", "-1"} {
		w.Start(`qubicle run --publish="$1" -- true`, text).Exits(125, "is not [HOSTPORT:]GUESTPORT", "loopback only")
	}
	_, taken, _ := strings.Cut(harness.ServeTCP(t, func(*net.TCPConn) {}), ":")
	w.Start("qubicle run --publish $1:80 -- touch f", taken).Exits(125, "address already in use", "choose another HOSTPORT")
	harness.Equal(t, w.Sh("ls $RUNS"), "")

	startIdle(w)
	w.Start("qubicle forward r $1:80", taken).Exits(1, "address already in use")
	// Port 80 gets another number here. Nothing listens on it there, and the same port of the host is not reached.
	w.CheckResets("qubicle forward r 80")
	w.CheckResets("qubicle forward r $1", taken)
}

func TestAPortAnswersOnlyItsOwner(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	port := harness.FreePort(t)
	w.Sh(`qubicle run -d --name r --publish $1:7000 -- socat TCP-LISTEN:7000,fork SYSTEM:'echo >>/tmp/calls; echo hello'`, port)
	w.Until(`test "$(socat -u TCP:127.0.0.1:$1 -)" = hello`, port)
	own := strings.TrimSuffix(strings.TrimPrefix(w.Sh("qubicle forward r 7000"), "http://"), "/\n")
	for _, address := range []string{"TCP4:" + own, "TCP4:127.0.0.1:" + port, "TCP6:[::ffff:127.0.0.1]:" + port} {
		other := w.Start(`unshare --user --map-auto --setuid 1 --setgid 1 socat -d -u "$1" - 2>&1 || true`, address)
		other.Exits(0)
		harness.Contains(t, other.Stdout.String(), "Connection reset by peer")
		harness.Equal(t, w.Sh(`socat -u "$1" -`, address), "hello\n")
	}
	harness.Equal(t, w.Sh("qubicle shell -- grep -c '' /tmp/calls"), "4\n")
}
