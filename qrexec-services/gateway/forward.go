package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"qubicle/internal/relay"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/mux"
)

const (
	// MaxHeader bounds the head of a request or response.
	MaxHeader = 64 << 10
	// maxErrorBody is how much of an error response is kept and searched for the key.
	maxErrorBody = 256 << 10
)

// The gateway removes these headers and parameters. With credentials of its own, a guest could
// upload the project to another account. The rest make a server use another method or path.
var (
	credentialHeaders = []string{
		"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Goog-User-Project",
		"Openai-Organization", "Openai-Project",
		"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url",
	}
	credentialParameters = []string{"key", "api_key", "api-key", "apikey", "access_token", "oauth_token", "bearer_token", "$key", "$httpmethod", "_method"}
)

var upstreams = sync.OnceValue(func() *http.Transport {
	return &http.Transport{
		DialContext:            (&net.Dialer{Timeout: lastDialTimeout}).DialContext,
		ForceAttemptHTTP2:      true,
		TLSHandshakeTimeout:    lastDialTimeout,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: MaxHeader,
	}
})

// Quiet discards an HTTP server's log, which would otherwise reach the caller through stderr.
var Quiet = log.New(io.Discard, "", 0)

func (g *Gateway) serveAPI(ctx context.Context, stream *mux.Stream, a *api) {
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.forward(w, r, a) }),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:    MaxHeader,
		ReadHeaderTimeout: g.idle(),
		IdleTimeout:       g.idle(),
		ErrorLog:          Quiet,
	}
	_ = server.Serve(relay.Once(stream)) // it returns when the stream is closed
}

func (g *Gateway) forward(w http.ResponseWriter, untrustedRequest *http.Request, a *api) {
	if untrustedRequest.Header.Get("Upgrade") != "" {
		http.Error(w, "qubicle: the gateway forwards plain HTTP only", http.StatusUpgradeRequired)
		return
	}
	audit := []any{"api", a.Name, "host", a.upstream.Host, "method", approve.Claim(untrustedRequest.Method), "path", approve.Claim(untrustedRequest.URL.Path)}
	var refusal error
	if !a.allows(untrustedRequest.Method, untrustedRequest.URL.Path) {
		refusal = a.refusal(untrustedRequest.Method, untrustedRequest.URL.Path)
	}
	if err := g.Log.Decide("api", refusal, audit...); err != nil {
		http.Error(w, "qubicle: "+err.Error(), http.StatusForbidden)
		return
	}

	ctx, cancel := context.WithCancelCause(untrustedRequest.Context())
	defer cancel(nil)
	idle := time.AfterFunc(g.idle(), func() { cancel(g.idleError()) })
	defer idle.Stop()
	// Cancelling does not interrupt a read from the guest or a write to it, but a deadline does.
	controller := http.NewResponseController(w)
	stop := context.AfterFunc(ctx, func() {
		_ = controller.SetReadDeadline(time.Now())
		_ = controller.SetWriteDeadline(time.Now().Add(idleReplyTimeout))
	})
	defer stop()
	var sent, received atomic.Int64
	status := http.StatusBadGateway
	defer func() {
		fields := slices.Concat(audit, []any{"status", status, "sent", sent.Load(), "received", received.Load()})
		if cause := context.Cause(ctx); errors.Is(cause, ErrIdle) {
			fields = append(fields, "error", cause.Error())
		}
		_ = g.Log.Decide("close", nil, fields...)
	}()
	counted := func(body io.ReadCloser, total *atomic.Int64) io.ReadCloser {
		return counter{body, func(n int) {
			total.Add(int64(n))
			idle.Reset(g.idle())
		}}
	}
	_ = controller.EnableFullDuplex() // or an early answer would cut the request short
	(&httputil.ReverseProxy{
		Transport: upstreams(), FlushInterval: -1, ErrorLog: Quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			a.rewrite(r.Out)
			if r.Out.Body != nil {
				r.Out.Body = counted(r.Out.Body, &sent)
			}
		},
		ModifyResponse: func(r *http.Response) error {
			status, r.Body = r.StatusCode, counted(r.Body, &received)
			return a.filterResponse(r)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if cause := context.Cause(ctx); errors.Is(cause, ErrIdle) {
				err = cause
				w.Header().Set("Connection", "close") // the deadlines make the stream unusable
			}
			http.Error(w, fmt.Sprintf("qubicle: %s: %s", a.upstream.Host, a.redact(err.Error())), http.StatusBadGateway)
		},
	}).ServeHTTP(w, untrustedRequest.WithContext(ctx))
}

// rewrite points the request at the fixed upstream, with our credentials and no others.
func (a *api) rewrite(r *http.Request) {
	query := r.URL.Query()
	for name := range query {
		if slices.Contains(credentialParameters, strings.ToLower(name)) {
			query.Del(name)
		}
	}
	target := *a.upstream
	target.Path, target.RawPath, target.RawQuery = target.Path+r.URL.Path, "", query.Encode()
	r.URL, r.Host, r.Trailer = &target, "", nil
	for name := range r.Header { // some servers read _ as -
		if canonical := http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")); slices.Contains(credentialHeaders, canonical) || strings.EqualFold(canonical, a.header) {
			delete(r.Header, name)
		}
	}
	r.Header.Del("Accept-Encoding") // so that filterResponse sees the body uncompressed
	switch {
	case a.key == "":
	case strings.EqualFold(a.header, "Authorization"):
		r.Header.Set(a.header, "Bearer "+a.key)
	default:
		r.Header.Set(a.header, a.key)
	}
}

// filterResponse refuses a redirect, and removes the key from headers and from error bodies.
func (a *api) filterResponse(r *http.Response) error {
	if r.StatusCode/100 == 3 {
		return errors.New("it answered with a redirect, and the gateway follows none")
	}
	r.Header.Del("Set-Cookie")
	for _, values := range r.Header {
		for i := range values {
			values[i] = a.redact(values[i])
		}
	}
	if r.StatusCode < 400 {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxErrorBody))
	r.Body.Close()
	body = []byte(a.redact(string(body)))
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

func (a *api) redact(text string) string {
	if a.key == "" {
		return text
	}
	return strings.ReplaceAll(text, a.key, "[key]")
}

type counter struct {
	io.ReadCloser
	count func(int)
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.count(n)
	return n, err
}
