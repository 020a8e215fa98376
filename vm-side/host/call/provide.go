package call

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/terminal"
)

// Provisions is how a guest gets all that it needs before the command: first its images, then
// the inputs of a setup, and last the bundle.
type Provisions struct{ m *machine }

// Failed is the error for a build or a setup that the guest has carried out without success.
type Failed struct{ UntrustedExit runproto.Exit }

func (f Failed) Error() string {
	return fmt.Sprintf("it exited with status %d", f.UntrustedExit.Status)
}

// send writes all that the guest is to get but stdin. A guest that reads nothing blocks this goroutine alone.
func (m *machine) send(ctx context.Context, request runproto.Request) {
	if frame.Write(m.Control, request) != nil {
		return // listen reports a cut link
	}
	if err := m.Provide(ctx, Provisions{m}); err != nil {
		m.fail(err)
		return
	}
	if request.Plan.Container {
		go m.showStart(len(request.Plan.Sidecars) > 0)
	}
	for {
		select {
		case message := <-m.controlMessages:
			_ = frame.Write(m.Control, message)
		case <-m.ended:
			return
		}
	}
}

// showStart explains the wait for a container.
func (c *Call) showStart(hasSidecars bool) {
	step := "starting the container; the first start of a large image copies it"
	if hasSidecars {
		step = "starting the container, and waiting for the sidecars"
	}
	defer terminal.StartMeter(c.console.Progress, step, 0).Stop()
	_ = c.AwaitStart() // either way the wait is over
}

// Bundle has write send the size bytes of the runproto.StreamBundle. It returns how many have travelled.
func (p Provisions) Bundle(size int64, compressed bool, write func(io.Writer) error) (int64, error) {
	meter := terminal.StartMeter(p.m.console.Progress, "sending the project", size)
	defer meter.Stop()
	sent := &counter{to: p.m.Bundle}
	buffer := bufio.NewWriterSize(sent, 256<<10)
	var out io.Writer = buffer
	finish := buffer.Flush
	if compressed {
		packer, _ := gzip.NewWriterLevel(buffer, gzip.BestSpeed) // the level is valid
		out, finish = packer, func() error { return errors.Join(packer.Close(), buffer.Flush()) }
	}
	err := write(io.MultiWriter(out, meter))
	if err == nil {
		err = finish()
	}
	if err != nil && !mux.Aborted(err) && !p.m.link.IsClosed() { // a guest that has given the stream up says why in an event
		return sent.bytes, fmt.Errorf("cannot send the project: %w", err)
	}
	_ = p.m.Bundle.CloseWrite()
	return sent.bytes, nil
}

type counter struct {
	to    io.Writer
	bytes int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.to.Write(p)
	c.bytes += int64(n)
	return n, err
}

// Load has the guest load an image, and sends the archive unless the guest has that already.
func (p Provisions) Load(ctx context.Context, op runproto.Operation, archive *io.SectionReader) error {
	// The engine unpacks the image in silence.
	return p.m.Exchange(ctx, op, TransferTimeout, func(stream Watched) error {
		if untrustedReply, err := stream.ReadReply(); err != nil || untrustedReply.Unchanged {
			return err
		}
		meter := terminal.StartMeter(p.m.console.Progress, "loading the image", archive.Size())
		defer meter.Stop()
		_, err := stream.Send(func(w io.Writer) error { return Copy(io.MultiWriter(w, meter), archive) })
		return err
	})
}

// Copy copies in pieces that fill a stream's window.
func Copy(w io.Writer, r io.Reader) error {
	_, err := io.CopyBuffer(w, r, make([]byte, 256<<10))
	return err
}

// SetUp is Produce for a setup, whose time counts towards that of the command.
func (p Provisions) SetUp(ctx context.Context, op runproto.Operation, inputs func(io.Writer) error, store func(untrustedResult io.Reader) error) error {
	m, began := p.m, time.Now()
	if limit := m.timing.Command; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, failure.WithStatus(failure.Timeout, fmt.Errorf("it timed out after %s", config.Duration(limit))))
		defer cancel()
	}
	move := func(from, to State) {
		m.do(func() error {
			if m.state == from {
				m.setupTook = time.Since(began)
				m.enter(to)
			}
			return nil
		})
	}
	move(Preparing, SettingUp)
	defer move(SettingUp, Preparing)
	return p.Produce(ctx, op, inputs, store)
}

// Produce sends the inputs of a build or a setup, prints its output, and has its result stored.
func (p Provisions) Produce(ctx context.Context, op runproto.Operation, inputs func(io.Writer) error, store func(untrustedResult io.Reader) error) error {
	stream, err := p.m.open(ctx, op)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	watched := Watched{stream, p.m.timing.Connect}
	err = inputs(watched)
	if err == nil {
		_, err = Watched{stream, TransferTimeout}.ReadReply() // the first start of an image can take minutes
	}
	if err == nil {
		err = p.m.relayOutput(stream, op.Kind)
	}
	if err == nil {
		defer time.AfterFunc(TransferTimeout, func() { _ = stream.Reset() }).Stop()
		err = store(watched)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// relayOutput prints the output of a setup or a build, and returns nil if that succeeds.
func (c *Call) relayOutput(stream io.Reader, kind string) error {
	const longestLine = 4 << 10
	var untrustedText []byte
	say := func(all bool) {
		for len(untrustedText) > 0 {
			part := untrustedText[:min(len(untrustedText), longestLine)]
			if end := bytes.LastIndexByte(part, '\n'); end >= 0 {
				part = part[:end+1]
			} else if !all && len(part) < longestLine {
				return
			}
			c.console.Say("%s: %s", kind, untrusted.Text(withoutProgress(string(part))))
			untrustedText = untrustedText[len(part):]
		}
	}
	for {
		untrustedKind, untrustedData, err := runproto.ReadPacket(stream)
		var untrustedExit runproto.Exit
		switch {
		case errors.Is(err, frame.ErrMalformed):
			return violation("%v", err)
		case err != nil:
			return ErrCut
		case untrustedKind == runproto.PacketStderr:
			untrustedText = append(untrustedText, untrustedData...)
			say(false)
		case untrustedKind == runproto.PacketExit && json.Unmarshal(untrustedData, &untrustedExit) == nil:
			say(true)
			if untrustedExit.Status != 0 || untrustedExit.Problem != "" {
				return Failed{untrustedExit}
			}
			return nil
		default:
			return violation("it sent a packet of kind %q", untrustedKind)
		}
	}
}

// withoutProgress keeps what a terminal would still show of lines that a program has written over.
func withoutProgress(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = line[strings.LastIndexByte(line, '\r')+1:]
	}
	return strings.Join(lines, "\n")
}
