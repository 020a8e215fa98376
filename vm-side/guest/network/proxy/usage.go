package proxy

import (
	"context"
	"sync"
	"time"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/usage"
)

// lastReportTimeout is how long the gateway may take to send its last report.
const lastReportTimeout = 3 * time.Second

// reports has what the gateway has said about the usage of each call.
type reports struct {
	mu sync.Mutex
	// ended is the sum of the calls that have ended.
	ended usage.Report
	// stream belongs to the newest call. When it ends, last gets the last total that came on it.
	stream *mux.Stream
	last   <-chan usage.Report
}

// follow reads the reports of a new call.
func (r *reports) follow(ctx context.Context, link *mux.Session) {
	stream, err := openStream(ctx, link, gatewayproto.StreamUsage, "")
	if err != nil {
		return
	}
	r.finish()
	last := make(chan usage.Report, 1)
	go func() { last <- readLastReport(stream) }()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream, r.last = stream, last
}

func readLastReport(stream *mux.Stream) (last usage.Report) {
	for {
		var total usage.Report
		if frame.Read(stream, gatewayproto.MaxReport, &total) != nil {
			return last
		}
		last = total
	}
}

// finish waits for the last report of the newest call, and returns the sum of all.
func (r *reports) finish() usage.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stream != nil {
		_, _ = r.stream.CloseWrite(), r.stream.SetReadDeadline(time.Now().Add(lastReportTimeout)) // the call may have ended
		r.ended.Add(<-r.last)
		r.stream = nil
	}
	return r.ended
}

// Usage returns what the gateway says that the command has used. It is for when the command has ended.
func (p *Proxy) Usage() usage.Report { return p.reports.finish() }
