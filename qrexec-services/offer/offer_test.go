package offer

import (
	"errors"
	"net"
	"testing"

	"qubicle/internal/frame"
)

func TestReceive(t *testing.T) {
	service := Service[string]{Name: "test.Service", Version: 1}
	for _, c := range []struct{ frame, offer, err string }{
		{frame: `{"offer":"keys"}`, offer: "keys"},
		{frame: `{"offer":"keys","later":1}`, err: `cannot read the offer of test.Service: malformed message: json: unknown field "later"`},
		{frame: `{"problem":"no\u001b[2J keys"}`, err: `no\x1b[2J keys`},
		{err: "test.Service ended before its offer, perhaps at its max_call: EOF"},
	} {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			if c.frame != "" {
				_ = frame.WriteBytes(theirs, []byte(c.frame))
			}
		}()
		got, _, err := service.Receive(t.Context(), ours)
		if (err == nil) != (c.err == "") || err != nil && err.Error() != c.err || got != c.offer {
			t.Errorf("%s: %+v, %v", c.frame, got, err)
		}
		ours.Close()
	}
}

func TestReceiveReportsAMalformedOffer(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	go func() { _ = frame.WriteBytes(theirs, []byte(`{"offer":1}`)) }()
	_, _, err := Service[string]{Name: "test.Service"}.Receive(t.Context(), ours)
	const want = "cannot read the offer of test.Service: "
	if !errors.Is(err, frame.ErrMalformed) || err.Error()[:len(want)] != want {
		t.Errorf("got %v, want %s...", err, want)
	}
}
