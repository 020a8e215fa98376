package sandbox

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// streams makes the job's stdin, stdout and stderr, and their far ends. Made in
// here, they can be opened again through /dev/stdout and named by tty(1).
func (job Job) streams() (inner, outer []*os.File, err error) {
	inner, outer = make([]*os.File, 3), make([]*os.File, 3)
	for i := range inner {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return nil, nil, err
		}
		if i > 0 {
			ends[0], ends[1] = ends[1], ends[0]
		}
		inner[i], outer[i] = os.NewFile(uintptr(ends[0]), "job"), os.NewFile(uintptr(ends[1]), "job")
	}
	if job.Terminal == nil {
		return inner, outer, nil
	}
	master, tty, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	if err := pty.Setsize(master, &pty.Winsize{Rows: job.Terminal.Size.Rows, Cols: job.Terminal.Size.Cols}); err != nil {
		return nil, nil, err
	}
	if modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS); err == nil {
		modes.Iflag |= unix.IUTF8
		_ = unix.IoctlSetTermios(int(tty.Fd()), unix.TCSETS, modes) // only affects erasing
	}
	for i, onTerminal := range []bool{job.Terminal.Stdin, true, job.Terminal.Stderr} {
		if !onTerminal {
			continue
		}
		inner[i].Close()
		inner[i] = tty
		if i < 2 { // the far end of stderr stays a pipe, now at its end
			outer[i].Close()
			outer[i] = master
		}
	}
	return inner, outer, nil
}

// Output is a pipe or a terminal that a program writes to.
type Output struct {
	file *os.File
	// left is how much more is read once the program has exited.
	left atomic.Int64
}

// Close implements io.Closer.
func (o *Output) Close() error { return o.file.Close() }

func (o *Output) Read(p []byte) (int, error) {
	n, err := o.file.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return o.readBuffered(p)
	}
	if errors.Is(err, syscall.EIO) { // which is how a terminal's master ends
		err = io.EOF
	}
	return n, err
}

// readBuffered returns what is there without waiting for more.
func (o *Output) readBuffered(p []byte) (n int, err error) {
	raw, err := o.file.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), p) })
	}
	if err != nil || n <= 0 || o.left.Add(-int64(n)) < 0 {
		return max(n, 0), io.EOF
	}
	return n, nil
}

// EndOutput makes Stdout and Stderr end after what the program has already written.
// Its background processes could otherwise keep them open forever.
func (p *Process) EndOutput() {
	p.Stdout.End()
	p.Stderr.End()
}

// End is EndOutput for one of the two.
func (o *Output) End() {
	const largestPipe = 1 << 20
	o.left.Store(largestPipe)
	_ = o.file.SetReadDeadline(time.Now()) // it fails if the output is already closed
}
