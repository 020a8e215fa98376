package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"testing"
)

func FuzzMessages(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x02ab\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x81\x02ab\x82\x7e\x00\x01c\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xffd"))
	f.Add([]byte("\xc1\x01a"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for _, size := range []func(*bufio.Reader) (int64, error){grpcSize, webSocketSize} {
			got, err := io.ReadAll(&messages{from: bufio.NewReader(bytes.NewReader(stream)), size: size})
			const longestHeader = 10
			if !bytes.HasPrefix(stream, got) || !errors.Is(err, errCompressed) && len(stream)-len(got) >= longestHeader {
				t.Errorf("%q is read as %q, %v", stream, got, err)
			}
		}
	})
}
