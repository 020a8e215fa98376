package gateway

import (
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
)

// RoundTrip adds the credential, and sends the request.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) },
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			clear(header) // before the proxy's own hook passes it on, unmasked
			return nil
		},
	}))
	a := x.api
	if a.login != nil {
		return x.sendWithLogin(r)
	}
	a.keyMaskOnce.Do(func() { a.keyMask = newMask(a.basic, a.key) })
	x.mask = a.keyMask
	switch {
	case a.basic != "":
		r.Header.Set(a.header, "Basic "+a.basic)
	case a.key == "":
	case strings.EqualFold(a.header, "Authorization"):
		r.Header.Set(a.header, "Bearer "+a.key)
	default:
		r.Header.Set(a.header, a.key)
	}
	return x.send(r)
}

func (x *exchange) send(r *http.Request) (*http.Response, error) {
	if x.body != nil && r.Body != nil {
		// The reader drops each part that it has read, so a long reply does not keep the request in memory.
		r.Body = io.NopCloser(&net.Buffers{x.body})
	}
	reply, err := x.gateway.upstream.RoundTrip(r)
	if err != nil || x.api.isOpen {
		return reply, err
	}
	// Trailers would pass unmasked. The transport adds them to the original, at the end of the body.
	withoutTrailers := *reply
	withoutTrailers.Trailer = nil
	return &withoutTrailers, nil
}

// sendWithLogin tries again, once, if the upstream rejects a token that could be refreshed.
func (x *exchange) sendWithLogin(r *http.Request) (reply *http.Response, err error) {
	for rejected := ""; ; {
		tokens, err := x.api.login.Get(rejected)
		if reply != nil && (err != nil || tokens.Access != rejected) {
			reply.Body.Close()
		}
		if err != nil {
			return nil, x.finalError(err)
		} else if tokens.Access == rejected {
			return reply, nil
		}
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+tokens.Access)
		r.Header.Set("Chatgpt-Account-Id", tokens.Account())
		x.mask = newMask(rejected, tokens.Access)
		reply, err = x.send(r)
		if err != nil || reply.StatusCode != http.StatusUnauthorized || rejected != "" || x.body == nil && r.Body != nil {
			return reply, err
		}
		rejected = tokens.Access
	}
}
