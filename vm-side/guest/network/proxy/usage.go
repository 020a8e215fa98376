package proxy

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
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
	// stream belongs to the newest call. newest has the last total that came on it, and done is closed at its end.
	stream *mux.Stream
	newest atomic.Pointer[usage.Report]
	done   chan struct{}
}

// follow reads the reports of a new call.
func (r *reports) follow(ctx context.Context, link *mux.Session) {
	stream, err := openStream(ctx, link, gatewayproto.StreamUsage, "")
	if err != nil {
		return
	}
	r.finish()
	r.mu.Lock()
	defer r.mu.Unlock()
	done := make(chan struct{})
	r.stream, r.done = stream, done
	go func() {
		defer close(done)
		for {
			var total usage.Report
			if frame.Read(stream, gatewayproto.MaxReport, &total) != nil {
				return
			}
			r.newest.Store(&total)
		}
	}()
}

// finish waits for the last report of the newest call, and returns the sum of all.
func (r *reports) finish() usage.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stream != nil {
		_, _ = r.stream.CloseWrite(), r.stream.SetReadDeadline(time.Now().Add(lastReportTimeout)) // the call may have ended
		<-r.done
		r.ended.Add(*cmp.Or(r.newest.Swap(nil), &usage.Report{}))
		r.stream = nil
	}
	return r.ended
}

// Usage returns what the gateway says that the command has used. It is for when the command has ended.
func (p *Proxy) Usage() usage.Report { return p.reports.finish() }

// UsageSoFar is Usage while the command runs. It also reports whether a request is in progress.
func (p *Proxy) UsageSoFar() (sum usage.Report, isCalling bool) {
	p.reports.mu.Lock()
	defer p.reports.mu.Unlock()
	sum.Add(p.reports.ended)
	sum.Add(*cmp.Or(p.reports.newest.Load(), &usage.Report{}))
	return sum, p.requests.Load() > 0
}
