package gateway

import (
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
	switch {
	case a.isOpen:
		return nil
	case r.StatusCode/100 == 3 && r.StatusCode != http.StatusNotModified && (!a.intercepted || a.repo != nil):
		return errors.New("it answered with a redirect, and the gateway follows none")
	case r.StatusCode == http.StatusUnauthorized && a.repo != nil: // git would ask the agent for a password
		text := "the forge wants a login for " + a.upstream.String() + "; check key_file and user in its gateway.git table"
		return response{errors.New(text), http.StatusForbidden, "text/plain; charset=utf-8", []byte("qubicle: " + text + "\n")}
	case x.mask.patterns != nil && isEncoded(r):
		return errors.New("its reply has an encoding that was not asked for, so the key cannot be masked in it; have the server send gzip or plain text")
	}
	r.Header.Del("Set-Cookie")
	for _, values := range r.Header {
		for i := range values {
			values[i] = x.mask.text(values[i])
		}
	}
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
		r.Body = readCloser{&masker{mask: x.mask, from: r.Body}, r.Body}
	}
	return nil
}

// isEncoded reports whether a body is still compressed. The transport has removed gzip.
func isEncoded(r *http.Response) bool {
	hasBody := r.ContentLength != 0 && r.Request.Method != http.MethodHead && r.StatusCode != http.StatusNotModified
	return hasBody && slices.ContainsFunc(r.Header.Values("Content-Encoding"), func(name string) bool { return name != "" && !strings.EqualFold(name, "identity") })
}
