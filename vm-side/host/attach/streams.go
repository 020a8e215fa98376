// Package attach connects this process's terminal to a command in a live run.
package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/packets"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

// role says what a client is to the command at the other end.
type role int

const (
	// foreground started the run, and passes signals on to it.
	foreground role = iota
	// attached came later. A signal ends this client and leaves the run alone.
	attached
	// shell has its own command. All that it reads comes straight from the guest.
	shell
)

// signalsToGiveUp is how many signals a client passes on before it stops waiting.
const signalsToGiveUp = 4

// streams connects this process's console to a command, over packets.
type streams struct {
	role    role
	conn    *packets.Conn
	console *terminal.Console
	signals chan os.Signal

	stdin *packets.Stdin
	// use, if set, takes the place of our stdin and stdout.
	use func(untrustedStdout io.Reader, stdin io.WriteCloser) error
	// outputs lead to the console. They are nil until the command has started.
	outputs map[byte]*io.PipeWriter
	// closed has the outputs that nobody reads any more.
	closed    map[byte]bool
	outputErr error
	// status is the last that the holder has sent.
	status atomic.Pointer[live.Status]
	// ended is set when the exit status has come.
	ended atomic.Bool
}

func newStreams(r role, conn io.ReadWriteCloser, console *terminal.Console, signals chan os.Signal) *streams {
	sender := &packets.Conn{ReadWriteCloser: conn}
	return &streams{role: r, conn: sender, console: console, signals: signals, stdin: sender.NewStdin(), closed: map[byte]bool{}}
}

func (s *streams) attach(mode *runproto.Terminal) error {
	stdout, toStdout := io.Pipe()
	stderr, toStderr := io.Pipe()
	s.outputs = map[byte]*io.PipeWriter{runproto.PacketStdout: toStdout, runproto.PacketStderr: toStderr}
	peer := terminal.Peer{
		Stdin: s.stdin, Stdout: stdout, Stderr: stderr, AnswersQueries: true, NoTerminal: mode == nil,
		Resize: func(size runproto.TerminalSize) { _ = s.conn.SendJSON(runproto.PacketResize, size) },
		Escape: func() { _ = s.conn.Send(runproto.PacketSignal, []byte{byte(syscall.SIGTERM)}) },
		Detach: func() { _ = s.conn.Send(live.EventDetached, nil) },
		Paste:  s.paste, Clipboard: s.pasteClipboard,
		Answer: s.answer, Redraw: func() { _ = s.conn.Send(live.EventRedraw, nil) },
	}
	if s.role == shell {
		peer.Escape, peer.Detach, peer.Answer, peer.Paste, peer.Clipboard = func() { s.signals <- syscall.SIGHUP }, nil, nil, nil, nil
	}
	if s.use != nil {
		used, done := io.Pipe() // which the console waits for
		peer.Stdin, peer.Stdout = nil, used
		go func() {
			defer done.Close()
			if err := s.use(stdout, s.stdin); err != nil {
				s.console.Say("the agent is stopped, because %v", err)
				peer.Escape()
			}
			stdout.Close()
		}()
	}
	return s.console.Attach(peer)
}

// relay runs until the last packet, and returns an error that carries the exit status.
func (s *streams) relay() error {
	defer s.console.Close()
	defer s.conn.Close()
	ended := make(chan error, 1)
	go func() { ended <- s.readEvents() }()
	for count := 1; ; count++ {
		select {
		case err := <-ended:
			return err
		case signal := <-s.signals:
			if s.role == attached || s.role == shell && signal == syscall.SIGHUP || count == signalsToGiveUp {
				return terminal.Interrupted(signal)
			}
			// A guest that reads nothing must not keep the next signal from being counted.
			go func() { _ = s.conn.Send(runproto.PacketSignal, []byte{byte(signal.(syscall.Signal))}) }()
		}
	}
}

func (s *streams) readEvents() error {
	defer s.endOutput()
	for untrustedEvent, err := range live.Events(s.conn) {
		switch kind := untrustedEvent.Kind; {
		case err != nil:
			return err
		case s.outputs[kind] != nil:
			s.print(kind, untrustedEvent.Data)
		case kind == runproto.PacketAck && s.stdin.Acknowledge():
		case kind == live.EventEnded:
			s.ended.Store(true)
			s.endOutput()
			if s.outputErr != nil {
				return failure.WithStatus(failure.Internal, s.outputErr)
			}
			return untrustedEvent.Status()
		case s.role == shell:
			return fmt.Errorf("the guest broke the protocol: it sent a packet of kind %q out of turn", kind)
		case kind == live.EventUnstored:
			return failure.WithStatus(failure.Internal, errors.New(string(untrustedEvent.Data)))
		case kind == live.EventDetached:
			return failure.WithStatus(0, errors.New(string(untrustedEvent.Data)))
		case kind == live.EventExited: // the user gets the terminal back, and Ctrl-C, while the work returns
			s.endOutput()
		case kind == live.EventQuestion:
			s.console.SayBetweenLines(string(untrustedEvent.Data), s.current().IsAgent)
		case kind == live.EventStatus:
			s.showStatus(untrustedEvent.Data)
		case kind == live.EventStarted:
			var mode *runproto.Terminal
			if err := json.Unmarshal(untrustedEvent.Data, &mode); err != nil {
				return err
			}
			if err := s.attach(mode); err != nil {
				return err
			}
		default:
			untrustedEvent.Show(s.console)
		}
	}
	return live.ErrCut
}

func (s *streams) print(kind byte, untrustedData []byte) {
	if _, err := s.outputs[kind].Write(untrustedData); err != nil && !s.closed[kind] {
		s.closed[kind] = true
		_ = s.conn.Send(runproto.PacketClose, []byte{kind})
	}
}

func (s *streams) endOutput() {
	for _, output := range s.outputs {
		output.Close()
	}
	s.outputErr = s.console.Drain()
	s.console.Close()
}
