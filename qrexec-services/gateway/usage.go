package gateway

import (
	"context"
	"time"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/usage"
)

// finishTimeout is how long the last report waits for requests that the guest has abandoned.
const finishTimeout = 2 * time.Second

// report adds to the usage of the call.
func (g *Gateway) report(r usage.Report) {
	if len(r.Models)+len(r.Tools)+len(r.Refused) == 0 {
		return
	}
	g.used.Add(r)
	if g.OnUsage != nil {
		g.OnUsage(r)
	}
	select {
	case g.usageChanged <- struct{}{}:
	default:
	}
}

// serveUsage sends the call's total whenever that changes, and once more when the guest ends its side.
func (g *Gateway) serveUsage(ctx context.Context, stream *mux.Stream) {
	defer stream.Close()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = stream.Read(make([]byte, 1))
	}()
	for last := false; !last; {
		select {
		case <-g.usageChanged:
		case <-ended:
			last = true
			for deadline := time.Now().Add(finishTimeout); g.exchanges.Load() > 0 && time.Now().Before(deadline) && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
		}
		if frame.Write(stream, g.used.Sum()) != nil {
			return
		}
	}
}

// logUsage writes the call's total for each model.
func (g *Gateway) logUsage() {
	for _, m := range g.used.Sum().Models {
		_ = g.Log.Record("usage", "api", m.API, "model", m.Model, "requests", m.Requests, "input_tokens", m.Input, "output_tokens", m.Output) // each request has its own record
	}
}
