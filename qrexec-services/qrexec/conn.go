package qrexec

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
)

// Stdio returns a service's side of its call. Closing it interrupts reads and
// writes. Descriptors 0 and 1 are left on /dev/null, so no child and no stray
// print can touch the call or hold it open.
func Stdio() (io.ReadWriteCloser, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	var files [2]*os.File
	for fd := range files {
		taken, err := syscall.Dup(fd)
		if err != nil {
			return nil, err
		}
		syscall.CloseOnExec(taken)
		if err := syscall.SetNonblock(taken, true); err != nil {
			return nil, err
		}
		if err := syscall.Dup3(int(null.Fd()), fd, 0); err != nil {
			return nil, err
		}
		files[fd] = os.NewFile(uintptr(taken), "call")
	}
	return Pipes{files[0], files[1]}, nil
}

// Pipes joins the two directions of a call.
type Pipes struct{ In, Out *os.File }

func (p Pipes) Read(b []byte) (int, error)  { return p.In.Read(b) }
func (p Pipes) Write(b []byte) (int, error) { return p.Out.Write(b) }

// Close ends both directions.
func (p Pipes) Close() error {
	p.In.Close()
	return p.Out.Close()
}

// UntilHangUp returns a context that ends when the peer disconnects or sends more data. Use it
// once the peer has sent its whole request and should only be waiting.
func UntilHangUp(ctx context.Context, conn io.Reader) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel(errors.New("the caller disconnected"))
	}()
	return ctx, func() { cancel(nil) }
}
