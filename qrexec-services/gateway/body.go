package gateway

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"qubicle/qrexec-services/approve"
)

const (
	// maxBody is above what the providers accept in a request without files of their own.
	maxBody = 64 << 20
	// pageSize is the unit in which memory for bodies is counted.
	pageSize = 64 << 10
	// sharedPages holds two of the largest bodies.
	sharedPages = 2 * (maxBody/pageSize + 1)
)

var errTooLarge = errors.New("it is too large")

// bodyMemory bounds the memory for the bodies that one gateway holds. A body takes pages as it
// arrives, so one that stalls holds little. When the pages run out, one body at a time gets
// the spare, which has room for all of it. That body waits no more, so there is no deadlock.
type bodyMemory struct{ pages, spare chan struct{} }

func newBodyMemory() bodyMemory {
	return bodyMemory{make(chan struct{}, sharedPages), make(chan struct{}, 1)}
}

// heldBody is one request's part of a bodyMemory.
type heldBody struct {
	memory   bodyMemory
	pages    int
	hasSpare bool
}

// read reads to the end, or to just past limit. With an error, it also returns what it has read.
func (h *heldBody) read(ctx context.Context, untrustedBody io.Reader, limit int) ([]byte, error) {
	var data []byte
	for {
		if len(data) == cap(data) {
			size := min(max(2*len(data), pageSize), limit+1)
			if err := h.grow(ctx, size); err != nil {
				return data, err
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := untrustedBody.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case len(data) > limit:
			return data, errTooLarge
		case err == io.EOF:
			return data, nil
		case err != nil:
			return data, err
		}
	}
}

// grow waits until the body may have that size.
func (h *heldBody) grow(ctx context.Context, size int) error {
	for !h.hasSpare && h.pages*pageSize < size {
		select {
		case h.memory.pages <- struct{}{}:
			h.pages++
			continue
		default:
		}
		select {
		case h.memory.pages <- struct{}{}:
			h.pages++
		case h.memory.spare <- struct{}{}:
			h.release()
			h.hasSpare = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (h *heldBody) release() {
	for range h.pages {
		<-h.memory.pages
	}
	if h.hasSpare {
		<-h.memory.spare
	}
	h.pages, h.hasSpare = 0, false
}

// readBody reads the whole body, and has exactly those bytes sent in its place.
func (x *exchange) readBody(limit int) error {
	r := x.request
	if r.ContentLength > int64(limit) {
		return errTooLarge
	}
	from, err := decompress(r)
	if err != nil {
		return err
	}
	if r.ContentLength >= 0 {
		limit = int(r.ContentLength)
	}
	untrustedBody, err := x.held.read(r.Context(), from, limit)
	if err != nil { // an API that is not strict still gets it
		r.Body = readCloser{io.MultiReader(&net.Buffers{untrustedBody}, from), r.Body}
		return err
	}
	x.body, r.ContentLength, r.TransferEncoding = untrustedBody, int64(len(untrustedBody)), nil
	return nil
}

func (x *exchange) releaseBody() {
	x.held.release()
	x.body = nil
}

// decompress returns the body without its Content-Encoding, and describes the request accordingly.
func decompress(r *http.Request) (io.Reader, error) {
	encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ","))
	r.Header.Del("Content-Encoding")
	switch encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip", "x-gzip":
		r.ContentLength = -1
		return gzip.NewReader(r.Body)
	}
	return nil, fmt.Errorf("it is compressed with %s, and the gateway reads only gzip", approve.Claim(encoding))
}
