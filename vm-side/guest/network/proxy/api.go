package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"qubicle/internal/relay"
	"qubicle/qrexec-services/gatewayproto"
)

const (
	// keepAliveTimeout closes connections that a program has left open and forgotten.
	keepAliveTimeout = 15 * time.Minute
	// drainTimeout is how long a program may go on sending after its last response.
	drainTimeout = 5 * time.Second
)

// ForwardAPI serves a connection to one of the gateway's APIs. Each request gets
// a stream of its own, so the connection holds no slot between requests.
func (p *Proxy) ForwardAPI(ctx context.Context, conn net.Conn, name string) {
	p.forwardRequests(ctx, conn.(*net.TCPConn), gatewayproto.StreamAPI, name)
}

func (p *Proxy) forwardRequests(ctx context.Context, conn halfCloser, kind byte, name string) {
	transport := &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return p.open(ctx, kind, name) },
		DisableKeepAlives:  true,
		DisableCompression: true,
		// The gateway adds a few headers to the upstream's.
		MaxResponseHeaderBytes: 2 * gatewayproto.MaxHeader,
	}
	forwarder := newForwarder(conn, &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", Host // the stream's name selects the upstream
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			r.Out.Header.Del("Expect") // this server answers it
		},
		ModifyResponse: func(r *http.Response) error {
			if r.StatusCode >= http.StatusBadRequest {
				closeAfterError(r.Header, r.Request)
			}
			return shape(r)
		},
	})
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			p.requests.Add(1)
			defer p.requests.Add(-1)
			forwarder.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:    gatewayproto.MaxHeader,
		ReadHeaderTimeout: keepAliveTimeout,
		IdleTimeout:       keepAliveTimeout,
		ErrorLog:          relay.Quiet,
		Protocols:         &http.Protocols{},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxAPIRequests / 2},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)       // the server does not see that conn may have TLS
	_ = server.Serve(relay.Once(drainingConn{conn})) // it returns when the connection is closed
}

// closeAfterError ends keep-alive if the request has a body. An error can come before
// that body has been read, and then the connection cannot carry another request.
func closeAfterError(response http.Header, request *http.Request) {
	if request.ContentLength != 0 {
		response.Set("Connection", "close")
	}
}

// newForwarder returns a handler that passes the requests on client to proxy. It
// sets proxy up to stream both bodies at the same time and to explain its errors.
func newForwarder(client net.Conn, proxy *httputil.ReverseProxy) http.Handler {
	proxy.FlushInterval, proxy.ErrorLog = -1, relay.Quiet
	proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
		closeAfterError(w.Header(), r)
		refuse(w, err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil // keeps net/http from guessing a type
		_ = http.NewResponseController(w).EnableFullDuplex()
		complete := false
		defer func() {
			// HTTP/1.0 has no chunks, so only a reset can show that a response was cut.
			if !complete && !r.ProtoAtLeast(1, 1) {
				relay.Abort(client)
			}
		}()
		proxy.ServeHTTP(w, r) // it panics with http.ErrAbortHandler if the response is cut
		complete = true
	})
}

// drainingConn discards the rest of its input before it closes. Otherwise a program
// that is still sending a refused request would get a reset instead of the response.
type drainingConn struct{ halfCloser }

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func (c drainingConn) Close() error {
	if c.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(drainTimeout)) == nil {
		_, _ = io.Copy(io.Discard, c.halfCloser)
	}
	return c.halfCloser.Close()
}
