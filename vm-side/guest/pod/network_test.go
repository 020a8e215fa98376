package pod

import (
	"net"
	"slices"
	"testing"

	"qubicle/vm-side/git/gittest"
)

func TestOnlyAnAnswerCountsAsReached(t *testing.T) {
	api, err := net.Listen("tcp", "127.0.0.1:0")
	gittest.Must(t, err)
	defer api.Close()
	dns, err := net.ListenPacket("udp", "127.0.0.1:0")
	gittest.Must(t, err)
	defer dns.Close()
	// This server's reply is empty, so the test need not wait for a time-out.
	mute, err := net.ListenPacket("udp", "127.0.0.1:0")
	gittest.Must(t, err)
	defer mute.Close()
	for server, reply := range map[net.PacketConn]string{dns: "reply", mute: ""} {
		go func() {
			if _, from, err := server.ReadFrom(make([]byte, 512)); err == nil {
				_, _ = server.WriteTo([]byte(reply), from)
			}
		}()
	}
	got := reachable([]target{
		{"API", "tcp", api.Addr().String()}, {"mute", "udp", mute.LocalAddr().String()},
		{"DNS", "udp", dns.LocalAddr().String()}, {"absent", "unix", t.TempDir() + "/absent"},
	})
	if want := []string{"API at " + api.Addr().String(), "DNS at " + dns.LocalAddr().String()}; !slices.Equal(got, want) {
		t.Errorf("reached %q, want %q", got, want)
	}
}
