package sandbox

import (
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
)

// A program that Process.Start has started can be handed over to another process of the user's. That
// process gets the program's own streams, and treats the socket as it would Init's.

// HandOver sends p's streams to client, and relays signals from it. It returns a channel that is
// closed when the client has gone. Notify and Finish use the same socket.
func (p *Process) HandOver(client *os.File) (gone <-chan struct{}) {
	_ = sendFiles(client, []*os.File{p.Stdin, p.Stdout.file, p.Stderr.file}) // the read below notices a client that has gone
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for signal := make([]byte, 1); ; {
			if _, err := client.Read(signal); err != nil {
				return
			}
			if signal[0] == 0 { // what is still being written follows
				discardOutput(client)
			} else {
				p.Signal(syscall.Signal(signal[0]))
			}
		}
	}()
	return closed
}

func discardOutput(client *os.File) {
	files, _, _ := receiveFiles(client, 1) // there are none after an error
	for _, file := range files {
		go func() {
			defer file.Close()
			_, _ = io.Copy(io.Discard, file)
		}()
	}
}

// Notify has the client of HandOver call OnNotice.
func Notify(client io.Writer, text string) {
	_ = frame.Write(client, report{Notice: untrusted.Clip(text, maxReport/8)}) // the client may have gone
}

// Finish makes the Wait of the client of HandOver return.
func Finish(client io.Writer, status int, err error, alone bool) {
	last := newReport(status, err)
	last.Alone = alone
	_ = frame.Write(client, last) // the client may have gone
}

// TakeOver is the other side of HandOver.
func TakeOver(socket *os.File) (*Process, error) {
	files, _, err := receiveFiles(socket, 3)
	if err != nil {
		return nil, err
	}
	p := &Process{control: socket}
	p.setStreams(files)
	return p, nil
}

// GiveBackOutput is EndOutput for a Process from TakeOver. It has the other side discard
// what background processes write later, so that they get no SIGPIPE. The caller must call the
// result once it has read the outputs to their end.
func (p *Process) GiveBackOutput() (done func()) {
	var kept []*os.File
	for _, o := range []*Output{p.Stdout, p.Stderr} {
		if raw, err := o.file.SyscallConn(); err == nil && !p.alone {
			_ = raw.Control(func(fd uintptr) { // it fails if the output is already closed
				if copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
					kept = append(kept, os.NewFile(uintptr(copied), "output"))
				}
			})
		}
	}
	p.EndOutput()
	return func() {
		for _, file := range kept {
			p.Signal(0)
			_ = sendFiles(p.control, []*os.File{file}) // the session may have ended
		}
	}
}

// HandOverNetwork sends p's listening sockets to another process, with the means to call Dial.
func (p *Process) HandOverNetwork(socket *os.File) error {
	sockets := slices.Concat(p.Redirected, p.Listeners)
	defer closeAll(sockets)
	return sendOpenFiles(socket, append(sockets, p.requests))
}

// TakeOverNetwork is the other side of HandOverNetwork, for the process of this job.
func TakeOverNetwork(socket *os.File, job Job) (*Process, error) {
	redirected := 0
	if job.Redirect {
		redirected = 2
	}
	last := redirected + len(job.Listen)
	files, _, err := receiveFiles(socket, last+1)
	if err != nil {
		return nil, err
	}
	return &Process{Redirected: files[:redirected], Listeners: files[redirected:last], requests: files[last]}, nil
}
