package gateway

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// filterResponse removes the credential. It refuses a redirect, except from an intercepted
// API, where the agent's own program follows it and the rules apply again.
func (x *exchange) filterResponse(r *http.Response) error {
	a := x.api
	var err error
	if a.packages != nil {
		err = x.filterPackages(r)
	} else if x.updates != nil && r.StatusCode == http.StatusOK {
		err = x.recordPush(r)
	}
	switch {
	case a.isOpen || err != nil:
		return err
	case r.StatusCode/100 == 3 && r.StatusCode != http.StatusNotModified && (!a.intercepted || a.repo != nil):
		return errors.New("it answered with a redirect, and the gateway follows none")
	case r.StatusCode == http.StatusUnauthorized && a.repo != nil: // git would ask the agent for a password
		return a.wantsLogin("its gateway.git table")
	case x.mask.patterns != nil && isEncoded(r):
		return errors.New("its reply has an encoding that was not asked for, so the key cannot be masked in it; have the server send gzip or plain text")
	}
	r.Header.Del("Set-Cookie")
	x.mask.header(r.Header)
	r.Body = observed{r.Body, func(_ []byte, err error) {
		if err != nil {
			x.mask.header(r.Trailer)
		}
	}}
	if x.reservation != nil { // so that the reply ends only once it has been counted
		r.Header.Del("Content-Length")
	}
	succeeded := r.StatusCode < http.StatusBadRequest
	if x.meter != nil && succeeded {
		r.Body = observed{r.Body, func(data []byte, err error) {
			_, _ = x.meter.Write(data)
			if err == io.EOF {
				x.meter.End()
			}
		}}
	}
	// To mask a key that is an ordinary word would damage the code that a model writes.
	if isWord := !a.isRenewed() && len(a.inPath) == 0 && isPlaceholder(a.key); !isWord || !succeeded || a.intercepted {
		var from io.Reader = r.Body
		if x.mask.patterns != nil && r.StatusCode == http.StatusSwitchingProtocols {
			from = &messages{from: bufio.NewReader(from), size: webSocketSize}
		} else if x.mask.patterns != nil && isGRPC(r.Header) {
			from = &messages{from: bufio.NewReader(from), size: grpcSize}
		}
		r.Body = readCloser{&masker{mask: x.mask, from: from}, r.Body}
	}
	return nil
}

func (a *api) wantsLogin(table string) error {
	text := "the server wants a login for " + a.upstream.String() + "; check key_file and user in " + table
	return response{errors.New(text), http.StatusForbidden, "text/plain; charset=utf-8", []byte("qubicle: " + text + "\n")}
}

// isEncoded reports whether a body is still compressed. The transport has removed gzip.
func isEncoded(r *http.Response) bool {
	hasBody := r.ContentLength != 0 && r.Request.Method != http.MethodHead && r.StatusCode != http.StatusNotModified
	return hasBody && slices.ContainsFunc(r.Header.Values("Content-Encoding"), func(name string) bool { return name != "" && !strings.EqualFold(name, "identity") })
}
