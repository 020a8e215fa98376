package holder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/packets"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// console is the holder's call.Console. It stores the command's output, and passes
// it to the client that is attached, if one is.
type console struct {
	spec live.Spec
	// stdin is the input of a detached command.
	stdin   io.Reader
	signals chan<- os.Signal
	// attached is closed when peer is set, which is when the guest has started.
	attached chan struct{}
	peer     terminal.Peer
	pumps    sync.WaitGroup
	closing  sync.Once

	// ordering is held while output is passed on, or a redraw is put between two pieces of it.
	ordering sync.Mutex
	// passed counts the bytes of stdout. Those before redrawn are part of the last redraw.
	passed, redrawn int64

	mu     sync.Mutex // guards the fields below
	client *client
	// followers get the events too, and one that comes late gets those in history.
	followers map[*client]bool
	history   []live.Event
	// whyUnstored is set while the result waits in the guest, and wasUnstored once it has.
	whyUnstored []byte
	wasUnstored bool
	// detached is set once the run no longer ends with its first client.
	detached     bool
	label        string
	output       *store.OutputWriter
	outputFailed bool
	// status is the newest live.Status, and redraw asks the guest for its screen.
	status []byte
	redraw func(runproto.Terminal) ([]byte, int64, error)
}

func newConsole(conn net.Conn, spec live.Spec, stdin io.Reader, signals chan<- os.Signal) *console {
	c := &console{spec: spec, stdin: stdin, signals: signals, attached: make(chan struct{}), followers: map[*client]bool{}}
	c.client = newClient(conn, spec.HasTerminal)
	c.client.wantsOutput = !spec.Detach
	go c.serveInput(c.client, spec.Terminal, !spec.Detach)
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

// announce reports whether the user can be told of a question that the desktop cannot ask.
func (c *console) announce(title string) bool {
	client := c.current()
	if client == nil && c.isDetached() {
		ask.Notify(fmt.Sprintf("Qubicle: run %s waits for approval", c.label), title+"\nTo answer, run qubicle ui or qubicle approve in a terminal.")
	}
	return c.isDetached() || client != nil && client.hasTerminal
}

// showQuestion leaves it to the client whether its terminal has room for a question.
func (c *console) showQuestion(question string) {
	where := ask.Elsewhere
	if c.spec.Terminal != nil && c.spec.Terminal.Stdin && c.current() != nil && c.hasStarted() {
		where = "to answer, press Ctrl-] and then a, or run qubicle approve in another terminal"
	}
	if text := []byte(question + "\n" + where); !c.publish(live.EventQuestion, text) {
		c.store(live.EventNotice, text)
	}
}

func (c *console) hasStarted() bool {
	select {
	case <-c.attached:
		return true
	default:
		return false
	}
}

// setStatus tells the attached client, and each later one.
func (c *console) setStatus(status live.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status, _ = json.Marshal(status) // it cannot fail
	c.client.post(live.EventStatus, c.status)
}

func (c *console) signal(signal syscall.Signal) {
	select {
	case c.signals <- signal:
	default: // enough are waiting to end the run
	}
}

// Say implements call.Console. With nobody attached, the message goes into the output.
func (c *console) Say(format string, args ...any) {
	message := []byte(untrusted.Clip(fmt.Sprintf(format, args...), runproto.MaxPacket/utf8.UTFMax))
	if !c.publish(live.EventNotice, message) {
		c.store(live.EventNotice, message)
	}
}

// Progress implements call.Console.
func (c *console) Progress(line string) { c.publish(live.EventProgress, []byte(line)) }

// publish sends an event to every client, and reports whether one of them is attached.
func (c *console) publish(kind byte, data []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kind != live.EventNotice && kind != live.EventProgress && kind != live.EventQuestion {
		c.history = append(c.history, live.Event{Kind: kind, Data: data})
	}
	c.client.post(kind, data)
	for follower := range c.followers {
		follower.post(kind, data)
	}
	return c.client != nil
}

// serveFollower sends a client the events until it goes.
func (c *console) serveFollower(conn net.Conn) {
	follower := newClient(conn, false)
	defer follower.close()
	c.mu.Lock()
	for _, event := range c.history {
		follower.post(event.Kind, event.Data)
	}
	if c.whyUnstored != nil {
		follower.post(live.EventUnstored, c.whyUnstored)
	}
	c.followers[follower] = true
	c.mu.Unlock()
	for err := os.ErrDeadlineExceeded; errors.Is(err, os.ErrDeadlineExceeded); follower.post(live.EventAlive, nil) {
		_ = conn.SetReadDeadline(time.Now().Add(runproto.Heartbeat))
		_, err = io.Copy(io.Discard, conn)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.followers, follower)
}

func (c *console) store(kind byte, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output == nil {
		return
	}
	if err := c.output.Write(kind, data); err != nil && !c.outputFailed {
		c.outputFailed = true
		c.client.post(live.EventNotice, []byte("qubicle output will lack some of this: "+err.Error()))
	}
}

// Attach implements call.Console.
func (c *console) Attach(peer terminal.Peer) error {
	c.peer = peer
	if c.spec.Detach && (c.spec.Terminal == nil || !c.spec.Terminal.Stdin) {
		go func() {
			_, _ = io.Copy(peer.Stdin, c.stdin) // a command need not read it all
			peer.Stdin.Close()
		}()
	}
	c.publish(live.EventStarted, c.terminal())
	close(c.attached)
	c.pumps.Go(func() { c.pump(runproto.PacketStdout, peer.Stdout) })
	c.pumps.Go(func() { c.pump(runproto.PacketStderr, peer.Stderr) })
	return nil
}

func (c *console) terminal() []byte {
	data, _ := json.Marshal(c.spec.Terminal) // it cannot fail
	return data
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

// Drain implements call.Console.
func (c *console) Drain() error {
	c.pumps.Wait()
	return nil
}

// Close implements call.Console.
func (c *console) Close() { c.closing.Do(func() { c.publish(live.EventExited, nil) }) }

// exit gives every client the run's status, and waits until it has been sent.
func (c *console) exit(err error) {
	exit := runproto.Exit{Status: failure.Status(err, failure.Internal)}
	if err != nil {
		exit.Problem = untrusted.Clip(err.Error(), runproto.MaxPacket/8)
	}
	client := c.current()
	if client == nil && exit.Problem != "" {
		c.Say("%s", exit.Problem)
	}
	data, _ := json.Marshal(exit) // it cannot fail
	var finishing sync.WaitGroup
	defer finishing.Wait()
	c.mu.Lock()
	for follower := range c.followers {
		finishing.Go(func() { follower.finish(live.EventEnded, data, finishTimeout) })
	}
	c.mu.Unlock()
	client.finish(live.EventEnded, data, 0) // a slow reader of the output may take its time
}

// unstored tells every client why the result cannot be stored, and lets the run go on without them. With
// nil it notes a new try.
func (c *console) unstored(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.whyUnstored = nil
	if err == nil {
		return
	}
	text := untrusted.Clip(failure.Hint(err, "the guest keeps the work; make room in %s, and qubicle stop %s stores it\n      qubicle cp %[2]s:PATH FOLDER takes files out, and qubicle drop %[2]s gives the rest up",
		untrusted.Name(xdg.State()), c.label).Error(), runproto.MaxPacket/utf8.UTFMax)
	c.whyUnstored = []byte(text)
	for follower := range c.followers {
		follower.post(live.EventUnstored, c.whyUnstored)
	}
	go func(isFirst bool, label string) {
		c.pumps.Wait()
		c.replaceClient(nil, live.EventUnstored, text)
		if isFirst {
			notifyUnsaved(label, text)
		}
	}(!c.wasUnstored, c.label)
	c.wasUnstored = true
}

// running lets the first client of a detached run go.
func (c *console) running(id string) {
	if c.spec.Detach {
		c.replaceClient(nil, live.EventRunning, id)
	}
	c.publish(live.EventRunning, []byte(id))
}

// replaceClient detaches the run from its client, which gets one last event.
func (c *console) replaceClient(next *client, kind byte, message string) {
	c.mu.Lock()
	previous := c.client
	c.client, c.detached = next, true
	c.mu.Unlock()
	previous.finish(kind, []byte(message), finishTimeout)
}

// serveAttach takes the run over from any other client, and serves this one until it goes.
func (c *console) serveAttach(conn net.Conn, mode *runproto.Terminal) {
	<-c.attached
	next := newClient(conn, mode != nil)
	c.replaceClient(next, live.EventDetached, "the run was attached in another terminal")
	next.post(live.EventStarted, c.terminal())
	c.mu.Lock()
	if c.status != nil {
		next.post(live.EventStatus, c.status)
	}
	c.mu.Unlock()
	served := make(chan struct{})
	go func() {
		defer close(served)
		c.serveInput(next, mode, false)
	}()
	c.drawFor(next, mode)
	<-served
}

// drawFor sends a client the command's screen, if both have a terminal, and from then on its output.
func (c *console) drawFor(client *client, mode *runproto.Terminal) {
	c.ordering.Lock()
	defer c.ordering.Unlock()
	client.wantsOutput = true
	if mode == nil || c.spec.Terminal == nil {
		return
	}
	untrustedOutput, untrustedOffset, err := c.redraw(*mode)
	if err != nil {
		client.post(live.EventNotice, []byte("the screen cannot be redrawn: "+err.Error()))
		return
	}
	// What the guest has drawn and we have not yet read fits into the stream's buffers.
	const inFlight = 4 << 20
	c.redrawn = min(max(untrustedOffset, 0), c.passed+inFlight)
	client.write(runproto.PacketStdout, untrustedOutput)
}

// serveInput handles what a client sends. The first client's end stops the run, unless
// that has been detached. Only a foreground client owns the command's streams.
func (c *console) serveInput(from *client, mode *runproto.Terminal, foreground bool) {
	_ = from.conn.ServeInput(packets.Input{
		Stdin:  clientStdin{c, foreground},
		Signal: c.signal,
		Resize: func(size runproto.TerminalSize) {
			<-c.attached
			c.peer.Resize(size)
			if mode != nil {
				mode = new(*mode)
				mode.Size = size
			}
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
			if kind == live.EventRedraw && c.hasStarted() {
				go c.drawFor(from, mode)
			}
			if kind == live.EventDetached && c.current() == from {
				c.mu.Lock()
				label := c.label
				c.mu.Unlock()
				c.replaceClient(nil, live.EventDetached, fmt.Sprintf("detached from run %s; qubicle attach %[1]s returns to it", label))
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

func notifyUnsaved(label, reason string) {
	ask.Notify(fmt.Sprintf("Qubicle: run %s is not being saved", label), reason)
}
