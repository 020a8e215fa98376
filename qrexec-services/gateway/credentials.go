package gateway

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"

	"qubicle/qrexec-services/gateway/chatgpt"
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
	// If the upstream refuses a secret that can be renewed, the request is tried once more.
	var reply *http.Response
	for rejected := ""; ; {
		s, err := x.secret(rejected)
		if reply != nil && (err == nil && s.key == rejected || x.body == nil && r.Body != nil) {
			return reply, nil
		} else if reply != nil {
			reply.Body.Close()
		}
		if err != nil {
			return nil, x.finalError(err)
		}
		x.mask = s.mask
		if x.api.packages != nil {
			return x.sendToRegistry(x.api, r)
		}
		reply, err = x.send(x.api.signed(r, s))
		if err != nil || rejected != "" || !x.api.isRenewed() || reply.StatusCode != http.StatusUnauthorized && (reply.StatusCode != http.StatusForbidden || !x.api.hasCommand) {
			return reply, err
		}
		rejected = s.key
	}
}

// secret is a key or a token, with the mask for it and for the one before.
type secret struct {
	key, account string
	mask         mask
}

// secret returns the current one, and tries for another if that is the rejected one.
func (x *exchange) secret(rejected string) (_ *secret, err error) {
	a := x.api
	s, last := &secret{key: a.key}, cmp.Or(a.sent.Load(), &secret{})
	switch {
	case a.login != nil:
		var tokens chatgpt.Tokens
		tokens, err = a.login.Get(rejected)
		s.key, s.account = tokens.Access, tokens.Account()
	case a.hasCommand && last.key != rejected && last.key != "":
		return last, nil
	case a.hasCommand:
		s.key, err = x.gateway.RunKeyCommand(a.Name, rejected)
	}
	if err != nil || s.key == last.key {
		return last, err
	}
	s.mask = newMask(append([]string{a.basic, s.key, last.key}, a.inPath...)...)
	a.sent.Store(s)
	return s, nil
}

func (a *api) signed(r *http.Request, s *secret) *http.Request {
	r = r.Clone(r.Context())
	switch {
	case a.basic != "":
		r.Header.Set(a.header, "Basic "+a.basic)
	case s.key == "":
	case a.login != nil:
		r.Header.Set("Authorization", "Bearer "+s.key)
		r.Header.Set("Chatgpt-Account-Id", s.account)
	case strings.EqualFold(a.header, "Authorization") && !a.isBare:
		r.Header.Set(a.header, "Bearer "+s.key)
	default:
		r.Header.Set(a.header, s.key)
	}
	return r
}

func (x *exchange) send(r *http.Request) (*http.Response, error) {
	if x.body != nil && r.Body != nil {
		// The reader drops each part that it has read, so a long reply does not keep the request in memory.
		r.Body = io.NopCloser(&net.Buffers{x.body})
	}
	reply, err := x.gateway.upstream.RoundTrip(r)
	if err == nil && x.api.repo != nil && x.api.learnSuffix(reply) {
		reply.Body.Close()
		r.URL, _ = reply.Location() // learnSuffix has checked it
		return x.gateway.upstream.RoundTrip(r)
	} else if err != nil || x.api.format == "" {
		return reply, err
	}
	// A model needs no trailers. The transport adds them to the original, at the end of the body.
	withoutTrailers := *reply
	withoutTrailers.Trailer = nil
	return &withoutTrailers, nil
}
