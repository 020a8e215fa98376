package live

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"testing"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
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
		_ = frame.Write(conn, Response{Error: NewError(err), Files: len(r.Kind)})
		if r.Kind == RequestFollow {
			_ = runproto.WritePacket(conn, EventNotice, []byte("hello"))
		}
	})
	return Client{run.Run}
}

func TestAnErrorKeepsItsCodeAcrossTheSocket(t *testing.T) {
	_, err := serve(t, fmt.Errorf("in other words: %w", ErrEnded)).Sync()
	gittest.WantError(t, err, "run mine is not running")
	if !errors.Is(err, ErrEnded) {
		t.Errorf("%v is not ErrEnded", err)
	}
	_, err = serve(t, errors.New(ErrEnded.Error())).Sync()
	gittest.WantError(t, err, "the run has ended")
	if errors.Is(err, ErrEnded) {
		t.Error("an error was recognised by its text")
	}
	if files, err := serve(t, nil).Sync(); err != nil || files != len(RequestSync) {
		t.Errorf("got %d, %v", files, err)
	}
}

func TestAResponseCarriesAnExitStatus(t *testing.T) {
	var wire bytes.Buffer
	gittest.Must(t, frame.Write(&wire, Response{Error: NewError(failure.WithStatus(failure.Refused, errors.New("no")))}))
	if _, err := ReadResponse(&wire); failure.Status(err, 0) != failure.Refused {
		t.Errorf("got %v with status %d", err, failure.Status(err, 0))
	}
}

func TestEventsThatBreakOffAreAnError(t *testing.T) {
	seen := ""
	err := serve(t, nil).Follow(func(event Event) { seen += string(event.Data) })
	if !errors.Is(err, ErrCut) || seen != "hello" {
		t.Errorf("got %q, %v", seen, err)
	}
}

func TestAGuestsExitStatusIsChecked(t *testing.T) {
	for _, data := range []string{`{"status":256}`, `{"status":-1}`, "junk"} {
		gittest.WantError(t, Event{Data: []byte(data)}.Status(), "no valid exit status")
	}
}
