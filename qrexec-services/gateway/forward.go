package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"qubicle/internal/relay"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/gateway/modelcall"
	"qubicle/qrexec-services/gateway/push"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/registry"
	"qubicle/qrexec-services/usage"
)

// serveHTTP serves a stream's requests, each with the API that route chooses.
func (g *Gateway) serveHTTP(ctx context.Context, stream *mux.Stream, route func(*http.Request) (*api, requestPath)) {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, untrustedRequest *http.Request) {
			a, path := route(untrustedRequest)
			g.forward(w, untrustedRequest, a, a.asRead(path))
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:    gatewayproto.MaxHeader,
		ReadHeaderTimeout: g.idle(),
		IdleTimeout:       g.idle(),
		ErrorLog:          relay.Quiet,
	}
	_ = server.Serve(relay.Once(stream)) // it returns when the stream is closed
}

// exchange is one request, from its checks to its last record in the log.
type exchange struct {
	gateway *Gateway
	api     *api
	writer  http.ResponseWriter
	// request is the guest's, and is trusted only as far as check has looked at it.
	request *http.Request
	path    requestPath
	// fields go into the log.
	fields []any

	// body is the whole body, if it has been read. held is the memory that it takes.
	body        []byte
	held        heldBody
	reservation *budget.Reservation
	meter       *modelcall.Meter
	used        usage.Report

	// wanted is what is asked of a registry, and updates is what a push asks for.
	wanted  registry.Request
	updates *push.Head

	// mask has the secrets that were sent, and status is the upstream's answer.
	mask      mask
	connected atomic.Bool
	status    int
}

// response is a refusal that needs another form than plain text with status 403.
type response struct {
	error
	status      int
	contentType string
	body        []byte
}

func (g *Gateway) forward(w http.ResponseWriter, untrustedRequest *http.Request, a *api, path requestPath) {
	g.exchanges.Add(1)
	defer g.exchanges.Add(-1)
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
	_ = controller.EnableFullDuplex() // or an early answer would cut the request short
	var sent, received atomic.Int64
	counted := func(body io.ReadCloser, total *atomic.Int64) io.ReadCloser {
		return observed{body, func(data []byte, _ error) {
			total.Add(int64(len(data)))
			idle.Reset(g.idle())
		}}
	}

	x := &exchange{gateway: g, api: a, writer: w, request: untrustedRequest.Clone(ctx), path: path, status: http.StatusBadGateway}
	x.fields = []any{"api", a.Name, "host", a.upstream.Host, "method", approve.Claim(untrustedRequest.Method), "path", approve.Claim(untrustedRequest.URL.Path)}
	x.request.Body, x.held.memory = counted(x.request.Body, &sent), g.bodyMemory
	defer x.releaseBody()
	refusal := x.check()
	logged := len(x.fields)
	if err := g.Log.Decide("api", refusal, x.fields...); err != nil {
		x.settle()
		x.refuse(err)
		return
	}
	defer func() {
		if a.packages != nil && x.status == http.StatusOK && len(x.fields) == logged { // one record is enough for each of a thousand downloads
			return
		}
		fields := slices.Concat(x.fields, x.settle(), []any{"status", x.status, "sent", sent.Load(), "received", received.Load()})
		if cause := context.Cause(ctx); errors.Is(cause, gatewayproto.ErrIdle) {
			fields = append(fields, "error", cause.Error())
		}
		_ = g.Log.Decide("close", nil, fields...)
		g.report(x.used)
	}()
	(&httputil.ReverseProxy{
		Transport: x, FlushInterval: -1, ErrorLog: relay.Quiet,
		Rewrite: func(r *httputil.ProxyRequest) { x.rewrite(r.Out) },
		ModifyResponse: func(r *http.Response) error {
			x.releaseBody()
			socket, isUpgraded := r.Body.(io.ReadWriteCloser)
			x.status, r.Body = r.StatusCode, counted(r.Body, &received)
			err := x.filterResponse(r)
			if isUpgraded && r.StatusCode == http.StatusSwitchingProtocols {
				r.Body = upgraded{r.Body, socket, func(n int) {
					sent.Add(int64(n))
					idle.Reset(g.idle())
				}}
			}
			return err
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if cause := context.Cause(ctx); errors.Is(cause, gatewayproto.ErrIdle) {
				err = cause
				w.Header().Set("Connection", "close") // the deadlines make the stream unusable
			}
			if _, refused := errors.AsType[response](err); refused {
				x.refuse(err)
				return
			}
			http.Error(w, fmt.Sprintf("qubicle: %s: %s", a.upstream.Host, x.mask.text(err.Error())), http.StatusBadGateway)
		},
	}).ServeHTTP(w, x.request)
}

// check returns the reason to refuse the request, if there is one.
func (x *exchange) check() error {
	r := x.request
	switch {
	case x.api.isOpen && r.Method != http.MethodConnect:
		return nil
	case x.api.packages != nil:
		return x.checkRegistry()
	case r.Header.Get("Upgrade") != "":
		return x.checkUpgrade()
	case x.api.pulls != nil && r.Method == http.MethodPost && x.api.allows(r.Method, x.path):
		return x.checkGraphQL()
	case x.api.repo != nil:
		return x.checkGit()
	case !x.api.allows(r.Method, x.path):
		return x.api.refusal(r.Method, x.path)
	}
	if err := x.checkForm(); err != nil {
		return err
	}
	return x.checkModelCall()
}

func (x *exchange) refuse(err error) {
	reason, _, _ := strings.Cut(err.Error(), "\n")
	if x.path.String() != provider.Presets[x.api.Name].Needless {
		x.gateway.report(usage.Report{Refused: []string{reason}})
	}
	special, isSpecial := errors.AsType[response](err)
	if !isSpecial {
		http.Error(x.writer, "qubicle: "+err.Error(), http.StatusForbidden)
		return
	}
	x.writer.Header().Set("Content-Type", special.contentType)
	x.writer.WriteHeader(special.status)
	_, _ = x.writer.Write(special.body) // the guest may have hung up
}

type readCloser struct {
	io.Reader
	io.Closer
}

// observed passes the outcome of each read to observe.
type observed struct {
	io.ReadCloser
	observe func(data []byte, err error)
}

func (o observed) Read(p []byte) (int, error) {
	n, err := o.ReadCloser.Read(p)
	o.observe(p[:n], err)
	return n, err
}
