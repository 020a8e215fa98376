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
	// ended is the sum of the calls that have ended, and current the last total of the newest.
	ended, current usage.Report
	stream         *mux.Stream
	done           chan struct{}
}

// follow reads the reports of a new call.
func (r *reports) follow(ctx context.Context, link *mux.Session) {
	stream, err := openStream(ctx, link, gatewayproto.StreamUsage, "")
	if err != nil {
		return
	}
	r.finish()
	done := make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream, r.done = stream, done
	go func() {
		defer close(done)
		for {
			var total usage.Report
			if frame.Read(stream, gatewayproto.MaxReport, &total) != nil {
				return
			}
			r.mu.Lock()
			r.current = total
			r.mu.Unlock()
		}
	}()
}

// finish waits for the last report of the newest call, and returns the sum of all.
func (r *reports) finish() usage.Report {
	r.mu.Lock()
	stream, done := r.stream, r.done
	r.mu.Unlock()
	if stream != nil {
		_, _ = stream.CloseWrite(), stream.SetReadDeadline(time.Now().Add(lastReportTimeout)) // the call may have ended
		<-done
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended.Add(r.current)
	r.current, r.stream = usage.Report{}, nil
	return r.ended
}

// Usage returns what the gateway says that the command has used. It is for when the command has ended.
func (p *Proxy) Usage() usage.Report { return p.reports.finish() }
