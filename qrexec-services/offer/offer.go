// Package offer implements the protocol that the gateway and the vault share. A call starts with a
// greeting. The service then sends one frame with its offer (its APIs or keys) or an error. After
// that, the call carries streams for at most max_call.
package offer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
)

const (
	// maxOffer holds a few hundred keys or certificates.
	maxOffer = 256 << 10
	// offerTimeout is how long a service may take to send its offer after the greeting.
	offerTimeout = time.Minute
)

// Service makes an offer of type T.
type Service[T any] struct {
	Name    string
	Version int
}

type message[T any] struct {
	Offer   T      `json:"offer,omitzero"`
	Problem string `json:"problem,omitempty"`
}

// Limit closes conn after maxCall, or when endCall is called. An approval is valid until its call
// ends, and a guest might never end it.
func Limit(ctx context.Context, conn io.Closer, maxCall time.Duration) (_ context.Context, endCall func()) {
	ctx, endCall = context.WithTimeoutCause(ctx, maxCall, errors.New("the call has reached its max_call"))
	context.AfterFunc(ctx, func() { conn.Close() })
	return ctx, endCall
}

// Refuse answers a call that will not be served.
func (s Service[T]) Refuse(conn io.ReadWriter, reason error) error {
	if err := qrexec.Greet(conn, s.Name, s.Version); err != nil {
		return err
	}
	return frame.Write(conn, message[T]{Problem: reason.Error()})
}

// Serve sends the result of offer, and then serves each stream until the caller disconnects.
func (s Service[T]) Serve(ctx context.Context, conn io.ReadWriteCloser, maxCall time.Duration,
	offer func(context.Context) (T, error), serve func(context.Context, *mux.Stream),
) error {
	ctx, endCall := Limit(ctx, conn, maxCall)
	defer endCall()
	if err := qrexec.Greet(conn, s.Name, s.Version); err != nil {
		return err
	}
	offered, err := offer(ctx)
	if err != nil {
		return frame.Write(conn, message[T]{Problem: err.Error()})
	}
	if err := frame.Write(conn, message[T]{Offer: offered}); err != nil {
		return err
	}
	link, err := mux.Service(conn)
	if err != nil {
		return err
	}
	mux.Serve(link, endCall, func(stream *mux.Stream) { serve(ctx, stream) })
	return nil
}

// Receive reads the offer that follows the greeting. It takes ownership of conn.
func (s Service[T]) Receive(ctx context.Context, conn io.ReadWriteCloser) (offered T, _ *mux.Session, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, offerTimeout, fmt.Errorf("%s made no offer within a minute", s.Name))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	var untrustedMessage message[T]
	err := frame.Read(conn, maxOffer, &untrustedMessage)
	switch {
	case !stop():
		err = context.Cause(ctx)
	case errors.Is(err, frame.ErrMalformed):
		err = fmt.Errorf("cannot read the offer of %s: %w", s.Name, err)
	case err != nil:
		err = fmt.Errorf("%s ended before its offer, perhaps at its max_call: %w", s.Name, err)
	case untrustedMessage.Problem != "":
		err = errors.New(untrusted.Text(untrustedMessage.Problem))
	}
	if err != nil {
		conn.Close()
		return offered, nil, err
	}
	link, err := mux.Caller(conn)
	return untrustedMessage.Offer, link, err
}
