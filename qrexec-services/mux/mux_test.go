package mux

import (
	"io"
	"net"
	"testing"
)

func TestAClosedConnectionAbortsStreamsAndCancelsHandlers(t *testing.T) {
	ours, theirs := net.Pipe()
	caller, err := Caller(ours)
	if err != nil {
		t.Fatal(err)
	}
	service, err := Service(theirs)
	if err != nil {
		t.Fatal(err)
	}
	cancelled, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		Serve(service, func() { close(cancelled) }, func(stream *Stream) {
			kind, _ := Kind(stream)
			_, _ = stream.Write([]byte{kind + 1})
			<-cancelled
		})
	}()
	stream, err := Open(t.Context(), caller, 'a')
	if err != nil {
		t.Fatal(err)
	}
	if reply, err := Kind(stream); reply != 'b' || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
	theirs.Close()
	if _, err := io.ReadAll(stream); !Aborted(err) {
		t.Errorf("got %v, want a reset", err)
	}
	<-done
}
