package live

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unicode/utf8"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/session"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// console is the holder's runner.Console. It stores the command's output, and passes
// it to the client that is attached, if one is.
type console struct {
	spec    Spec
	signals chan<- os.Signal
	// attached is closed when peer is set, which is when the guest has started.
	attached chan struct{}
	peer     terminal.Peer
	pumps    sync.WaitGroup

	// ordering is held while output is passed on, or a redraw is put between two pieces of it.
	ordering sync.Mutex
	// passed counts the bytes of stdout. Those before redrawn are part of the last redraw.
	passed, redrawn int64

	mu     sync.Mutex // guards the fields below
	client *client
	// detached is set once the run no longer ends with its first client.
	detached     bool
	label        string
	output       *store.OutputWriter
	outputFailed bool
}

func newConsole(conn net.Conn, spec Spec, signals chan<- os.Signal) *console {
	c := &console{spec: spec, signals: signals, attached: make(chan struct{}), client: newClient(conn, spec.HasTerminal)}
	c.client.wantsOutput = !spec.Detach
	go c.serveInput(c.client, !spec.Detach)
	return c
}

func (c *console) setRun(label string, output *store.OutputWriter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.label, c.output = label, output
}

func (c *console) current() *client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.client
}

// isDetached reports whether nobody may see how the run ends.
func (c *console) isDetached() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.detached
}

func (c *console) isUnattended() bool { return c.isDetached() && c.current() == nil }

func (c *console) hasTerminal() bool {
	client := c.current()
	return client != nil && client.hasTerminal
}

func (c *console) signal(signal syscall.Signal) {
	select {
	case c.signals <- signal:
	default: // enough are waiting to end the run
	}
}

// Say implements runner.Console. With nobody attached, the message goes into the output.
func (c *console) Say(format string, args ...any) {
	message := []byte(untrusted.Clip(fmt.Sprintf(format, args...), runproto.MaxPacket/utf8.UTFMax))
	if client := c.current(); client != nil {
		client.post(packetNotice, message)
	} else {
		c.store(packetNotice, message)
	}
}

// Progress implements runner.Console.
func (c *console) Progress(line string) { c.current().post(packetProgress, []byte(line)) }

func (c *console) store(kind byte, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output == nil {
		return
	}
	if err := c.output.Write(kind, data); err != nil && !c.outputFailed {
		c.outputFailed = true
		c.client.post(packetNotice, []byte("qubicle output will lack some of this: "+err.Error()))
	}
}

// Attach implements runner.Console.
func (c *console) Attach(peer terminal.Peer) error {
	c.peer = peer
	if c.spec.Detach && (c.spec.Terminal == nil || !c.spec.Terminal.Stdin) {
		go func() {
			_, _ = io.Copy(peer.Stdin, os.Stdin) // a command need not read it all
			peer.Stdin.Close()
		}()
	}
	if !c.spec.Detach {
		c.sendStarted(c.current())
	}
	close(c.attached)
	c.pumps.Go(func() { c.pump(runproto.PacketStdout, peer.Stdout) })
	c.pumps.Go(func() { c.pump(runproto.PacketStderr, peer.Stderr) })
	return nil
}

func (c *console) sendStarted(to *client) {
	data, _ := json.Marshal(started{c.spec.Terminal}) // it cannot fail
	to.post(packetStarted, data)
}

// pump waits only for a client that is attached and slow, as a terminal would.
func (c *console) pump(kind byte, from io.ReadCloser) {
	defer from.Close()
	for buffer := make([]byte, runproto.MaxPacket); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			c.store(kind, buffer[:n])
			c.pass(kind, buffer[:n])
		}
		if err != nil {
			return // the runner tells a cut link from the end
		}
	}
}

func (c *console) pass(kind byte, untrustedOutput []byte) {
	c.ordering.Lock()
	defer c.ordering.Unlock()
	if kind == runproto.PacketStdout {
		length := int64(len(untrustedOutput))
		untrustedOutput = untrustedOutput[min(max(c.redrawn-c.passed, 0), length):]
		c.passed += length
	}
	if client := c.current(); client != nil && client.wantsOutput {
		client.write(kind, untrustedOutput)
	}
}

// Drain implements runner.Console.
func (c *console) Drain() error {
	c.pumps.Wait()
	return nil
}

// Close implements runner.Console.
func (c *console) Close() { c.current().post(packetEnded, nil) }

// exit gives the client the run's status, and waits until it has been sent.
func (c *console) exit(err error) {
	exit := runproto.Exit{Status: failure.Status(err, failure.Internal)}
	if err != nil {
		exit.Problem = untrusted.Clip(err.Error(), runproto.MaxPacket/8)
	}
	client := c.current()
	if client == nil && exit.Problem != "" {
		c.Say("%s", exit.Problem)
	}
	data, _ := json.Marshal(exit)               // it cannot fail
	client.finish(runproto.PacketExit, data, 0) // a slow reader of the output may take its time
}

// release lets the first client of a detached run go, with the run's ID to print.
func (c *console) release(id string) { c.replaceClient(nil, id) }

// replaceClient detaches the run from its client, which gets message.
func (c *console) replaceClient(next *client, message string) {
	c.mu.Lock()
	previous := c.client
	c.client, c.detached = next, true
	c.mu.Unlock()
	previous.finish(packetDetach, []byte(message), finishTimeout)
}

// serveAttach takes the run over from any other client, and serves this one until it goes.
func (c *console) serveAttach(conn net.Conn, mode *runproto.Terminal, redraw func(runproto.Terminal) ([]byte, int64, error)) {
	<-c.attached
	next := newClient(conn, mode != nil)
	c.replaceClient(next, "the run was attached in another terminal")
	c.sendStarted(next)
	served := make(chan struct{})
	go func() {
		defer close(served)
		c.serveInput(next, false)
	}()

	c.ordering.Lock()
	if mode != nil && c.spec.Terminal != nil {
		untrustedOutput, untrustedOffset, err := redraw(*mode)
		if err == nil {
			// What the guest has drawn and we have not yet read fits into the stream's buffers.
			const inFlight = 4 << 20
			c.redrawn = min(max(untrustedOffset, 0), c.passed+inFlight)
			next.write(runproto.PacketStdout, untrustedOutput)
		} else {
			next.post(packetNotice, []byte("the screen cannot be redrawn: "+err.Error()))
		}
	}
	next.wantsOutput = true
	c.ordering.Unlock()
	<-served
}

// serveInput handles what a client sends. The first client's end stops the run, unless
// that has been detached. Only a foreground client owns the command's streams.
func (c *console) serveInput(from *client, foreground bool) {
	_ = from.conn.ServeInput(session.Input{
		Stdin:  clientStdin{c, foreground},
		Signal: c.signal,
		Resize: func(size runproto.TerminalSize) {
			<-c.attached
			c.peer.Resize(size)
		},
		CloseOutput: func(kind byte) {
			<-c.attached
			switch {
			case !foreground || c.isDetached():
			case kind == runproto.PacketStdout:
				c.peer.Stdout.Close()
			default:
				c.peer.Stderr.Close()
			}
		},
		Other: func(kind byte) {
			if kind == packetDetach && c.current() == from {
				c.mu.Lock()
				label := c.label
				c.mu.Unlock()
				c.replaceClient(nil, fmt.Sprintf("detached from run %s; qubicle attach %[1]s returns to it", label))
			}
		},
	})
	from.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client == from {
		c.client = nil
		if !c.detached {
			c.signal(syscall.SIGHUP)
		}
	}
}

// clientStdin is the command's input, as far as a client may use it.
type clientStdin struct {
	*console
	foreground bool
}

func (s clientStdin) Write(data []byte) (int, error) {
	<-s.attached
	if !s.foreground && (s.spec.Terminal == nil || !s.spec.Terminal.Stdin) {
		return len(data), nil
	}
	return s.peer.Stdin.Write(data)
}

func (s clientStdin) Close() error {
	<-s.attached
	if !s.foreground {
		return nil
	}
	return s.peer.Stdin.Close()
}
