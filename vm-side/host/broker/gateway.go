package broker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/offer"
	"qubicle/qrexec-services/provider"
	"qubicle/vm-side/sandbox"
)

// exitTimeout is how long a gateway may take to start, and to log its usage once its call has ended.
const exitTimeout = 30 * time.Second

// gateway is a process of qubicle-gateway, which serves one call. It reads what a guest sends,
// so all that it says after Ready is untrusted.
type gateway struct {
	gatewayproto.Ready
	*dial.Client
	// withdraw ends its questions, and silent is closed when its last note has been handled.
	withdraw context.CancelFunc
	silent   chan struct{}
}

func (c Caller) setup(agentAPIs []string) gatewayproto.Setup {
	apis := slices.Collect(maps.Keys(c.Profile.Gateway.API))
	hasTable := slices.ContainsFunc(apis, func(name string) bool { return slices.Contains(agentAPIs, name) })
	for _, name := range agentAPIs {
		if provider.IsChosen(name, os.Getenv) && (!hasTable || provider.Presets[name].Switch == "") {
			apis = append(apis, name)
		}
	}
	slices.Sort(apis)
	file := c.Profile.File()
	return gatewayproto.Setup{
		Path: file.Path, Config: file.Text(), Profile: c.Profile.Name,
		Allow: c.Profile.Gateway.Allow, APIs: slices.Compact(apis), Client: c.Client, Run: rand.Text(), RulesOnly: c.Keyless, Servers: c.Servers,
	}
}

// startGateway returns when the gateway has read its keys.
func (b *Broker) startGateway() (*gateway, error) {
	client, control, err := startConfined(b.caller.Profile, b.setup.APIs)
	if err != nil {
		return nil, err
	}
	_ = frame.Write(control, b.setup) // a gateway that has gone sends no Ready
	link, err := mux.Service(control)
	if err != nil {
		client.Wait(0)
		return nil, err
	}
	ctx, withdraw := context.WithCancel(context.Background())
	g := &gateway{Client: client, withdraw: withdraw, silent: make(chan struct{})}
	ready, log := make(chan gatewayproto.Ready, 1), offer.RateLimited(b.caller.Log)
	go func() {
		defer close(g.silent)
		mux.Serve(link, withdraw, func(stream *mux.Stream) { b.serveNote(ctx, stream, ready, log) })
	}()
	select {
	case g.Ready = <-ready:
	case <-g.silent:
		if len(ready) == 0 {
			client.Wait(exitTimeout)
			cause := failure.Hint(errors.New(client.Stderr()), "qubicle doctor checks that the programs are of one release")
			if strings.HasPrefix(client.Stderr(), "bwrap") {
				cause = sandbox.Diagnose(client.Stderr())
			}
			return nil, fmt.Errorf("the gateway did not start: %w", cause)
		}
		g.Ready = <-ready
	case <-time.After(exitTimeout):
		g.Problem = "the gateway has not read its keys within " + exitTimeout.String()
	}
	if g.Problem != "" {
		g.Wait(0)
		return nil, errors.New(g.Problem)
	}
	return g, nil
}

func (b *Broker) serveNote(ctx context.Context, stream *mux.Stream, ready chan<- gatewayproto.Ready, log audit.Log) {
	defer stream.Close()
	var untrustedNote gatewayproto.Note
	var reply gatewayproto.Reply
	err := frame.Read(stream, gatewayproto.MaxNote, &untrustedNote)
	switch {
	case err != nil:
	case untrustedNote.Ready != nil:
		select {
		case ready <- *untrustedNote.Ready:
		default: // only the first counts
		}
	case untrustedNote.Question != nil:
		reply.Answer, err = b.askAbout(ctx, untrustedNote.Question.Host)
	case untrustedNote.Widened != "":
		if allowed, _ := b.allows(untrustedNote.Widened); !allowed {
			err = errors.New("no rule allows it")
		}
	case untrustedNote.Key != nil && b.commandKey != nil:
		reply.Key, err = b.commandKey(untrustedNote.Key.API, untrustedNote.Key.Rejected)
	case untrustedNote.Locked != nil && b.locked != nil:
		reply.Versions = b.locked.find(*untrustedNote.Locked)
	case untrustedNote.Usage != nil:
		b.Used.Add(*untrustedNote.Usage)
	default:
		err = record(log, untrustedNote.Record)
	}
	if err != nil {
		reply.Reason = err.Error()
	}
	_ = frame.Write(stream, reply) // the gateway may have gone
}

// record writes a gateway's line anew, so that it has our time and our fields, and is one line of JSON.
func record(log audit.Log, untrustedLine []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(untrustedLine))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return errors.New("the record is no JSON object")
	}
	decoder.UseNumber()
	var event string
	var fields []any
	for decoder.More() {
		var value any
		key, err := decoder.Token()
		if err := errors.Join(err, decoder.Decode(&value)); err != nil {
			return err
		}
		if text, _ := value.(string); key == "event" {
			event = text
		} else if key != "time" && key != "run" {
			fields = append(fields, key, value)
		}
	}
	if !slices.Contains([]string{"call", "connect", "api", "close", "usage"}, event) {
		return fmt.Errorf("a gateway has no event %.40q", event)
	}
	return log.Record(event, fields...)
}

// serve relays a call until either side ends it. It returns an error if the gateway was killed.
func (g *gateway) serve(ctx context.Context, conn io.ReadWriteCloser) error {
	const buffer = 256 << 10 // a window of the multiplexer
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		_, _ = io.CopyBuffer(g.Client, conn, make([]byte, buffer))
		end(nil)
	}()
	go func() {
		_, err := io.CopyBuffer(conn, g.Client, make([]byte, buffer))
		end(cmp.Or(err, io.EOF))
	}()
	<-ctx.Done()
	conn.Close()
	defer g.close()
	if context.Cause(ctx) == io.EOF {
		if state := g.Wait(exitTimeout); state.ExitCode() < 0 || state.ExitCode() > 128 { // bubblewrap's status for a signal
			return fmt.Errorf("the gateway was killed (%s)", state)
		}
	}
	return nil
}

// close does not wait for the sandbox to be taken down, because that would slow every exec.
func (g *gateway) close() {
	g.withdraw()
	g.Close()
	select {
	case <-g.silent:
		go g.Wait(exitTimeout)
	case <-time.After(exitTimeout):
		g.Wait(0)
	}
}
