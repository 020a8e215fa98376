package frame

import (
	"bytes"
	"io"
	"testing"
)

func FuzzReadStaysInBounds(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02{}next"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Add([]byte("\x00\x00\x00\x09"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		var message map[string]any
		err := Read(r, 16, &message)
		if read := len(data) - r.Len(); read > 4+16 || err == nil && read != 4+int(data[3]) || err == io.EOF && len(data) > 0 {
			t.Errorf("read %d bytes of %q: %v", read, data, err)
		}
	})
}
