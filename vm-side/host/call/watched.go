package call

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
)

func stalled(timeout time.Duration) error {
	return failure.Hint(fmt.Errorf("the guest did not answer within %s", config.Duration(timeout)),
		"if it is only slow, raise connect_timeout in the profile; qubicle stop ends the run")
}

// Conn is a connection whose reads and writes can time out.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Watched is the stream of an operation. It fails if the guest stalls for Timeout.
type Watched struct {
	Conn    Conn
	Timeout time.Duration
}

func (w Watched) Read(p []byte) (int, error) {
	_ = w.Conn.SetReadDeadline(time.Now().Add(w.Timeout))
	n, err := w.Conn.Read(p)
	return n, w.explain(err)
}

func (w Watched) Write(p []byte) (int, error) {
	_ = w.Conn.SetWriteDeadline(time.Now().Add(w.Timeout))
	n, err := w.Conn.Write(p)
	return n, w.explain(err)
}

func (w Watched) explain(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return stalled(w.Timeout)
	}
	return err
}

// ReadReply reads the guest's reply, and returns its Problem as an error. Whatever
// pace the guest keeps, that takes no longer than Timeout.
func (w Watched) ReadReply() (untrustedReply runproto.Reply, err error) {
	_ = w.Conn.SetReadDeadline(time.Now().Add(w.Timeout))
	err = w.explain(frame.Read(w.Conn, runproto.MaxEvent, &untrustedReply))
	_ = w.Conn.SetReadDeadline(time.Time{})
	switch {
	case errors.Is(err, frame.ErrMalformed):
		return untrustedReply, violation("%v", err)
	case err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || mux.Aborted(err):
		return untrustedReply, errors.New("the guest broke off before it had answered")
	case err == nil && untrustedReply.Problem != "":
		err = errors.New(untrusted.Text(untrusted.Clip(untrustedReply.Problem, 4000)))
	}
	return untrustedReply, err
}

// Send writes the whole input of an operation, and then reads the reply.
func (w Watched) Send(write func(io.Writer) error) (untrustedReply runproto.Reply, err error) {
	if err := write(w); err != nil {
		return untrustedReply, err
	}
	if err := w.Conn.CloseWrite(); err != nil {
		return untrustedReply, err
	}
	return w.ReadReply()
}
