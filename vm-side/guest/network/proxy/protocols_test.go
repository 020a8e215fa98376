package proxy

import (
	"bytes"
	"io"
	"testing"
)

func FuzzSOCKS(f *testing.F) {
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x0bexample.com\x01\xbbdata"))
	f.Add([]byte("\x05\x00\x05\x01\x00\x04"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		first, err := readSOCKS(r, io.Discard)
		if err != nil {
			return
		}
		// It reads its request whole, and nothing of what follows.
		request := data[:len(data)-r.Len()]
		again, err := readSOCKS(bytes.NewReader(request), io.Discard)
		if _, short := readSOCKS(bytes.NewReader(request[:len(request)-1]), io.Discard); err != nil || again != first || short == nil {
			t.Errorf("%q: %s, then %s", data, first, again)
		}
	})
}
