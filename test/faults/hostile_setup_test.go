package faults

import (
	"archive/tar"
	"cmp"
	"io"
	"strings"
	"testing"

	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/test/harness"
)

func setupArchive(headers ...tar.Header) string {
	var body strings.Builder
	w := tar.NewWriter(&body)
	for _, header := range headers {
		_ = w.WriteHeader(&header)
	}
	_ = w.Close()
	return packet(string(runproto.PacketExit)+"{}") + body.String()
}

// setupAttacks answer the request to run a cached setup.
var setupAttacks = map[string]func(*mux.Stream){
	"endless": func(stream *mux.Stream) {
		sends(packet(string(runproto.PacketExit) + "{}"))(stream)
		flood(stream, make([]byte, 1<<16))
	},
	"escapes": sends(packet(string(runproto.PacketStderr)+"\x1b]0;title\a\n") + packet(string(runproto.PacketExit)+`{"status": 1, "problem": "\u001b[2J"}`)),
	"outside": sends(setupArchive(tar.Header{Name: "workspace/../../planted", Typeflag: tar.TypeReg})),
	"links": sends(setupArchive(
		tar.Header{Name: "workspace/up", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "workspace/up/planted", Typeflag: tar.TypeReg},
		tar.Header{Name: "workspace/f", Typeflag: tar.TypeReg}, tar.Header{Name: "workspace/.git/hooks/planted", Typeflag: tar.TypeReg})),
}

func init() {
	// It ends the call once it has been sent the project.
	harness.Helpers["fake-setup-guest"] = func(args []string) error {
		d, err := acceptCall(func(d *fakeGuest, stream *mux.Stream, kind byte) {
			if n, _ := io.Copy(io.Discard, stream); kind == runproto.StreamBundle && n > 0 {
				d.sendEvents(fields{"kind": "failed", "message": "got the project"})
			}
		})
		if err != nil {
			return err
		}
		d.sendEvents(fields{"kind": "alive"})
		stream, err := d.link.AcceptStream()
		if err != nil {
			return err
		}
		go func() { _, _ = io.Copy(io.Discard, stream) }()
		setupAttacks[args[0]](stream)
		_ = stream.CloseWrite()
		<-d.link.CloseChan()
		return nil
	}
}

func TestAHostileSetup(t *testing.T) {
	for name, c := range map[string]struct{ first, later string }{
		"endless": {"it is larger than", ""},
		"escapes": {`setup: \x1b]0;title`, ""},
		"outside": {"got the project", "not a file, folder or link of the workspace"},
		"links":   {"got the project", "using the stored result"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.Configure("[profile.default]\nmax_files = 1000\nmax_size = \"8MiB\"\nsetup = [\"true\"]\nsetup_inputs = [\"f\"]\n")
			w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+harness.HelperVariable+"=fake-setup-guest exec qubicle.test "+name+"\n")
			w.Sh("chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; echo a >f; git init -q; git add f; git commit -qm one")
			p := w.Start("qubicle run --layer qubes -- true")
			p.Exits(125, c.first)
			harness.Equal(t, strings.ContainsAny(p.Stderr.String(), "\x1b\a"), false)

			// What was stored goes to an honest guest.
			p = w.Start(`rm $QREXEC_TEST_DIR/agent-dvm/rpc/*; qubicle run --layer qubes -- sh -c 'cat f; find .. -name planted'`)
			if name == "outside" {
				p.Exits(125, c.later, "drop --caches")
			} else {
				p.Exits(0, cmp.Or(c.later, "running true"))
				harness.Equal(t, p.Stdout.String(), "a\n")
			}
			harness.Equal(t, w.Sh("find .. -name planted"), "")
		})
	}
}
