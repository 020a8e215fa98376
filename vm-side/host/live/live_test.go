package live

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/catchup"
	"qubicle/vm-side/host/store"
)

// serve makes a live run whose holder answers every request with err.
func serve(t *testing.T, err error) Client {
	run, createErr := store.Create(store.Record{Name: "mine", Project: exact.String(gittest.Isolate(t))})
	gittest.Must(t, createErr)
	_, createErr = run.CreateOutput()
	gittest.Must(t, createErr)
	listener, createErr := Listen(run)
	gittest.Must(t, createErr)
	t.Cleanup(func() { listener.Close() })
	go Serve(listener, func(conn *net.UnixConn, r Request) {
		_ = frame.Write(conn, Response{Error: NewError(err), Synced: catchup.Synced{Files: len(r.Kind)}})
		if r.Kind == RequestFollow {
			_ = runproto.WritePacket(conn, EventNotice, []byte("hello"))
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	return Client{run.Run}
}

func TestAnErrorKeepsItsCodeAcrossTheSocket(t *testing.T) {
	_, err := serve(t, fmt.Errorf("in other words: %w", ErrEnded)).Sync(false)
	gittest.WantError(t, err, "run mine is not running")
	if !errors.Is(err, ErrEnded) {
		t.Errorf("%v is not ErrEnded", err)
	}
	_, err = serve(t, errors.New(ErrEnded.Error())).Sync(false)
	gittest.WantError(t, err, "the run has ended")
	if errors.Is(err, ErrEnded) {
		t.Error("an error was recognised by its text")
	}
	if files, err := serve(t, nil).Sync(false); err != nil || files.Files != len(RequestSync) {
		t.Errorf("got %v, %v", files, err)
	}
}

func TestAResponseCarriesAnExitStatus(t *testing.T) {
	var wire bytes.Buffer
	gittest.Must(t, frame.Write(&wire, Response{Error: NewError(failure.WithStatus(failure.Refused, errors.New("no")))}))
	if _, err := ReadResponse(&wire); failure.Status(err, 0) != failure.Refused {
		t.Errorf("got %v with status %d", err, failure.Status(err, 0))
	}
}

func TestAHolderThatSaysNothingIsReported(t *testing.T) {
	client := serve(t, nil)
	client.Run.ConnectTimeout = time.Millisecond
	seen := ""
	gittest.WantError(t, client.Await(func(event Event) { seen += string(event.Data) }), "the process that holds run mine did not answer within")
	if seen != "hello" {
		t.Errorf("got %q", seen)
	}
}

func TestAGuestsExitStatusIsChecked(t *testing.T) {
	for _, data := range []string{`{"status":256}`, `{"status":-1}`, "junk"} {
		gittest.WantError(t, Event{Data: []byte(data)}.Status(), "no valid exit status")
	}
}
