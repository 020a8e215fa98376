package packets

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
)

func TestInputArrivesWholeAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		command, input := io.Pipe()
		var events []any
		go func() {
			_ = (&Conn{ReadWriteCloser: far}).ServeInput(Input{
				Stdin:  input,
				Resize: func(runproto.TerminalSize) { events = append(events, "resize") },
				Signal: func(s syscall.Signal) { events = append(events, s) },
			})
		}()
		conn := &Conn{ReadWriteCloser: near}
		stdin := conn.NewStdin()
		go func() {
			for {
				if _, _, err := runproto.ReadPacket(near); err != nil {
					return
				}
				stdin.Acknowledge()
			}
		}()
		sent := bytes.Repeat([]byte("0123456789"), runproto.MaxPacket*runproto.StdinWindow/3)
		go func() {
			_, err := stdin.Write(sent)
			if err := errors.Join(err, stdin.Close()); err != nil {
				t.Error(err)
			}
		}()
		synctest.Wait() // the command does not read yet, and signals must still reach it
		gittest.Must(t, errors.Join(conn.Send(runproto.PacketSignal, nil), conn.Send(runproto.PacketResize, []byte("{")), conn.Send(runproto.PacketSignal, []byte{2})))
		synctest.Wait()
		if !slices.Equal(events, []any{syscall.SIGINT}) {
			t.Errorf("got %v, want only the well-formed signal", events)
		}
		if got, err := io.ReadAll(command); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("got %d of %d bytes: %v", len(got), len(sent), err)
		}
	})
}

func TestInputBeyondTheWindowEndsTheConnection(t *testing.T) {
	var flood bytes.Buffer
	for range runproto.StdinWindow + 2 {
		gittest.Must(t, runproto.WritePacket(&flood, runproto.PacketStdin, []byte("x")))
	}
	command, input := io.Pipe()
	defer command.Close()
	conn := Conn{ReadWriteCloser: struct {
		io.Reader
		io.WriteCloser
	}{Reader: &flood}}
	gittest.WantError(t, conn.ServeInput(Input{Stdin: input}), "more input came than was acknowledged")
}
