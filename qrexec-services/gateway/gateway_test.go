package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"

	"qubicle/dom0/prompt"
	"qubicle/internal/config"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/hosts"
)

// TestWhereAConnectionGoes has a resolver and a dialer that touch no network.
func TestWhereAConnectionGoes(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	const web, own = "203.0.113.1", "203.0.113.9"
	for _, c := range []struct{ destination, resolves, dialed string }{
		{"example.com:443", web, web + ":443"},
		{"EXAMPLE.com.:80", web, web + ":80"},
		{"a.b.example.org:443", web, web + ":443"},
		{"BÜCHER.example:443", web, web + ":443"},
		{"xn--bcher-kva.example:443", web, web + ":443"},
		{"git.example.com:22", web, web + ":22"},
		{"example.com:443", "10.0.0.1 " + web, web + ":443"},
		{"git.example.com:22", "10.0.0.5", "10.0.0.5:22"},
		{"127.0.0.1:8080", "", "127.0.0.1:8080"},
		{"[::ffff:127.0.0.1]:8080", "", "127.0.0.1:8080"},
		{"asked.example.net:443", web, web + ":443"},

		{"example.com:22", "", ""}, {"example.org:443", "", ""}, {"notexample.com:443", "", ""}, {"example.com.example.net:443", "", ""},
		{"git.example.com:443", "", ""}, {"127.0.0.1:8081", "", ""}, {"2130706433:8080", "", ""}, {"0x7f.1:8080", "", ""}, {"[fe80::1%eth0]:443", "", ""},
		{"example.com:443", "127.0.0.1", ""}, {"example.com:443", "10.0.0.5", ""}, {"example.com:443", "169.254.169.254", ""},
		{"example.com:443", "::1 fd00::1 fe80::1 ::ffff:192.168.0.1 64:ff9b::a00:1 2002:a00:1:: 0.0.0.0 100.64.0.1 224.0.0.1 " + own, ""},
		{"asked.example.net:443", "127.0.0.1", ""},
	} {
		var profile config.Profile
		profile.Gateway.Unlisted = config.Unlisted(config.Ask)
		profile.Gateway.Allow = []string{"Example.COM.", "*.example.org", "bücher.example", "git.example.com:22", "10.0.0.5:22", "127.0.0.1:8080"}
		g, err := New(profile, nil)
		if err != nil {
			t.Fatal(err)
		}
		g.Ask = func(_ context.Context, q approve.Question) (approve.Answer, error) {
			if q.(*approve.Connect).Host == "asked.example.net:443" {
				return approve.Once, nil
			}
			return approve.Deny, prompt.ErrDenied
		}
		dialed := ""
		g.Network = Network{
			Resolve: func(context.Context, string) (found []netip.Addr, _ error) {
				if c.resolves == "" {
					t.Errorf("%s was looked up", c.destination)
				}
				for _, address := range strings.Fields(c.resolves) {
					found = append(found, netip.MustParseAddr(address))
				}
				return found, nil
			},
			Dial: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
				dialed += address.String()
				return nil, io.EOF
			},
			Own: func() ([]net.Addr, error) { return []net.Addr{&net.IPNet{IP: net.ParseIP(own)}}, nil },
		}
		if d, err := hosts.Parse(c.destination); err == nil {
			_, _ = g.connect(t.Context(), d, g.decide)
		}
		if dialed != c.dialed {
			t.Errorf("%s at %s: dialed %q, want %q", c.destination, c.resolves, dialed, c.dialed)
		}
	}
}

func clientHello(name string) []byte {
	ours, theirs := net.Pipe()
	defer ours.Close()
	go func() { _ = tls.Client(theirs, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	hello := make([]byte, maxHello)
	n, _ := ours.Read(hello)
	return hello[:n]
}

// inTinyRecords spreads a handshake over records of one byte.
func inTinyRecords(hello []byte) (records []byte) {
	for _, b := range hello[5:] {
		records = append(records, 22, 3, 1, 0, 1, b)
	}
	return records
}

func TestServerNames(t *testing.T) {
	for i, c := range []struct {
		host   string
		start  []byte
		passes bool
	}{
		{"example.com", clientHello("Example.com"), true}, {"example.com", inTinyRecords(clientHello("example.com")), true},
		{"example.com", []byte("SSH-2.0-x\r\n"), true}, {"127.0.0.1", clientHello(""), true},
		{"example.com", clientHello("example.org"), false}, {"example.com", inTinyRecords(clientHello("example.org")), false},
		{"example.com", append([]byte{21, 3, 1, 0, 2, 1, 90}, clientHello("example.org")...), false},
		{"example.com", append([]byte{22, 2}, clientHello("example.org")[2:]...), false}, {"example.com", []byte("\x80\x2e\x01\x03\x01"), false},
		{"example.com", clientHello(""), false}, {"127.0.0.1", clientHello("example.org"), false},
	} {
		if _, err := checkServerName(bytes.NewReader(c.start), hosts.Destination{Host: c.host, Port: 443}); (err == nil) != c.passes {
			t.Errorf("case %d: %v", i, err)
		}
	}
}

func FuzzServerName(f *testing.F) {
	f.Add(append(clientHello("example.com"), "more"...))
	f.Add([]byte{22})
	f.Fuzz(func(t *testing.T, stream []byte) {
		if rest, err := checkServerName(iotest.HalfReader(bytes.NewReader(stream)), hosts.Destination{Host: "example.com", Port: 443}); err == nil {
			if relayed, _ := io.ReadAll(rest); !bytes.Equal(relayed, stream) {
				t.Errorf("%q was relayed as %q", stream, relayed)
			}
		}
	})
}
