package compat

import (
	"fmt"
	"io"
	"os"
	"testing"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/test/harness"
)

func init() { harness.Helpers["save-bundle"] = saveBundle }

// saveBundle is a guest that reads the request and sends one event of the kind args[0].
// It then copies whatever it gets of the project to the file args[1].
func saveBundle(args []string) error {
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	if err := qrexec.Greet(conn, runproto.Service, runproto.Version); err != nil {
		return err
	}
	session, err := mux.Service(conn)
	if err != nil {
		return err
	}
	var streams runproto.Streams
	err = streams.Each(func(byte) (*mux.Stream, error) {
		stream, err := session.AcceptStream()
		if err == nil {
			_, err = mux.Kind(stream)
		}
		return stream, err
	})
	if err != nil {
		return err
	}
	if err := frame.Read(streams.Control, runproto.MaxRequest, new(runproto.Request)); err != nil {
		return err
	}
	if err := frame.Write(streams.Control, runproto.Event{Kind: args[0], Message: "request read"}); err != nil {
		return err
	}
	// The file grows as bytes arrive, because the caller may kill this process.
	file, err := os.Create(args[1])
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, streams.Bundle); err != nil {
		return err
	}
	_ = frame.Write(streams.Control, runproto.Event{Kind: runproto.EventFailed, Message: "project read"})
	<-session.CloseChan()
	return nil
}

// A caller learns the guest's features from its first alive event. Until then it must hold the
// project back, so that a guest which would ignore a restriction has nothing to run.
func TestTheProjectWaitsForTheFirstAliveEvent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		release     []string
		event, said string
		sent        bool
	}{
		"no alive event": {nil, runproto.EventNotice, "the guest stopped answering", false},
		"alive event":    {nil, runproto.EventAlive, "the guest failed: project read", true},
		// This case shows that the test would notice a caller that does not wait.
		"released caller": {[]string{"work"}, runproto.EventNotice, "the guest failed: project read", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			if !c.sent {
				w.Configure("[profile.default]\nconnect_timeout = \"10s\"\n")
			}
			w.UseReleaseIn(c.release...)
			w.Write("qubes/agent-dvm/rpc/qubicle.Run",
				fmt.Sprintf("#!/bin/sh\n%s=save-bundle exec qubicle.test %s %s\n", harness.HelperVariable, c.event, w.Path("bundle")))
			w.Sh("chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; echo content >f")
			w.Start("qubicle run --layer qubes -- true").Exits(125, c.said)
			bundle, err := os.ReadFile(w.Path("bundle")) // it exists only if the guest got the request
			harness.Must(t, err)
			harness.Equal(t, len(bundle) > 0, c.sent)
		})
	}
}
