package frame

import (
	"bytes"
	"errors"
	"io"
	"strings"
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

func TestReadTakesOneValueWithKnownFields(t *testing.T) {
	for body, problem := range map[string]string{`{"Kind":"a","more":1}`: `unknown field "more"`, `{"Kind":"a"}{}`: "more follows its value"} {
		var wire bytes.Buffer
		_ = WriteBytes(&wire, []byte(body))
		if err := Read(&wire, 100, new(struct{ Kind string })); !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), problem) {
			t.Errorf("%s: got %v, want %s", body, err, problem)
		}
	}
}
