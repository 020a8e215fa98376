package proxy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	"qubicle/internal/pattern"
	"qubicle/qrexec-services/gatewayproto"
)

// shape puts a reply into the form that its client needs. It enforces nothing.
func shape(r *http.Response) error {
	// gRPC wants the status at the end of the stream, which the headers no longer are after HTTP/1.1.
	if r.Header.Get("Grpc-Status") != "" {
		r.Trailer = http.Header{}
		for _, name := range []string{"Grpc-Status", "Grpc-Message", "Grpc-Status-Details-Bin"} {
			if values := r.Header[name]; values != nil {
				r.Trailer[name] = values
				r.Header.Del(name)
			}
		}
		r.Header.Del("Content-Length")
	}
	// GitHub names a list's other pages by the repository's number, which no rule has.
	for i, links := range r.Header["Link"] {
		r.Header["Link"][i] = numberedPage().ReplaceAllString(links, "<${1}"+strings.ReplaceAll(r.Request.URL.EscapedPath(), "$", "$$")+"?")
	}
	if kind := r.Header.Get(gatewayproto.RefusalHeader); kind != "" {
		return shapeRefusal(r, kind)
	}
	return nil
}

var numberedPage = pattern.Lazy(`<(https?://[^/>]+)(?:/api/v3)?/repositories/[0-9]+/[^?>]*\?`)

// shapeRefusal gives a registry's refusal the form of that registry's own errors.
func shapeRefusal(r *http.Response, kind string) error {
	defer r.Body.Close()
	body, err := io.ReadAll(io.LimitReader(r.Body, gatewayproto.MaxMessage))
	text := strings.Join(strings.Fields(string(body)), " ")
	if shaped := map[string]any{
		"npm":   map[string]string{"error": text},
		"cargo": map[string]any{"errors": []map[string]string{{"detail": text}}},
	}[kind]; shaped != nil {
		body, _ = json.Marshal(shaped) // it holds only text
		r.Header.Set("Content-Type", "application/json")
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}
