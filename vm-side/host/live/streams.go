package live

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/session"
	"qubicle/vm-side/host/terminal"
)

// errCut means that the connection ended before the command's status came.
var errCut = errors.New("the connection was cut")

// detached is how a client learns that the run goes on without it.
type detached string

func (d detached) Error() string { return string(d) }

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
	conn    *session.Conn
	console *terminal.Console
	signals chan os.Signal

	stdin *session.Stdin
	// outputs lead to the console. They are nil until the command has started.
	outputs map[byte]*io.PipeWriter
	// closed has the outputs that nobody reads any more.
	closed    map[byte]bool
	outputErr error
	// exited is set when the command's status has come.
	exited atomic.Bool
}

func newStreams(conn net.Conn, console *terminal.Console, signals chan os.Signal) *streams {
	packets := &session.Conn{ReadWriteCloser: conn}
	return &streams{conn: packets, console: console, signals: signals, stdin: packets.NewStdin(), closed: map[byte]bool{}}
}

func (s *streams) attach(info started) error {
	stdout, toStdout := io.Pipe()
	stderr, toStderr := io.Pipe()
	s.outputs = map[byte]*io.PipeWriter{runproto.PacketStdout: toStdout, runproto.PacketStderr: toStderr}
	peer := terminal.Peer{
		Stdin: s.stdin, Stdout: stdout, Stderr: stderr, AnswersQueries: true, NoTerminal: info.Terminal == nil,
		Resize: func(size runproto.TerminalSize) { _ = s.conn.SendJSON(runproto.PacketResize, size) },
		Escape: func() { _ = s.conn.Send(runproto.PacketSignal, []byte{byte(syscall.SIGTERM)}) },
		Detach: func() { _ = s.conn.Send(packetDetach, nil) },
	}
	if s.role == shell {
		peer.Escape, peer.Detach = func() { s.signals <- syscall.SIGHUP }, nil
	}
	return s.console.Attach(peer)
}

// relay runs until the last packet, and returns an error that carries the exit status.
func (s *streams) relay() error {
	defer s.console.Close()
	defer s.conn.Close()
	ended := make(chan error, 1)
	go func() { ended <- s.readPackets() }()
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

func (s *streams) readPackets() error {
	defer s.endOutput()
	for packets := bufio.NewReaderSize(s.conn, 2*runproto.MaxPacket); ; {
		untrustedKind, untrustedData, err := runproto.ReadPacket(packets)
		switch {
		case errors.Is(err, frame.ErrMalformed):
			return fmt.Errorf("the guest broke the protocol: %w", err)
		case err != nil:
			return errCut
		case s.outputs[untrustedKind] != nil:
			s.print(untrustedKind, untrustedData)
		case untrustedKind == runproto.PacketAck && s.stdin.Acknowledge():
		case untrustedKind == runproto.PacketExit:
			return s.exit(untrustedData)
		case s.role == shell:
			return fmt.Errorf("the guest broke the protocol: it sent a packet of kind %q out of turn", untrustedKind)
		case untrustedKind == packetDetach:
			return detached(untrustedData)
		default:
			if err := s.handleHolder(untrustedKind, untrustedData); err != nil {
				return err
			}
		}
	}
}

func (s *streams) print(kind byte, untrustedData []byte) {
	if _, err := s.outputs[kind].Write(untrustedData); err != nil && !s.closed[kind] {
		s.closed[kind] = true
		_ = s.conn.Send(runproto.PacketClose, []byte{kind})
	}
}

// handleHolder handles the packets that only a holder sends.
func (s *streams) handleHolder(kind byte, data []byte) error {
	switch kind {
	case packetNotice:
		s.console.Say("%s", data)
	case packetProgress:
		s.console.Progress(string(data))
	case packetEnded: // the user gets the terminal back, and Ctrl-C, while the work returns
		s.endOutput()
	case packetStarted:
		var info started
		if err := json.Unmarshal(data, &info); err != nil {
			return err
		}
		return s.attach(info)
	}
	return nil
}

func (s *streams) endOutput() {
	for _, output := range s.outputs {
		output.Close()
	}
	s.outputErr = s.console.Drain()
	s.console.Close()
}

func (s *streams) exit(untrustedData []byte) error {
	var untrustedExit runproto.Exit
	if json.Unmarshal(untrustedData, &untrustedExit) != nil || untrustedExit.Status != untrustedExit.Status&0xff {
		return errors.New("the guest broke the protocol: it sent no valid exit status")
	}
	s.exited.Store(true)
	s.endOutput()
	switch {
	case s.outputErr != nil:
		return failure.WithStatus(failure.Internal, s.outputErr)
	case untrustedExit.Problem != "":
		return failure.WithStatus(untrustedExit.Status, errors.New(untrusted.Text(untrustedExit.Problem)))
	}
	return failure.WithStatus(untrustedExit.Status, nil)
}
