package filters

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzPackets(f *testing.F) {
	for _, seed := range []string{"", "0000", "0003", "0006a\n0000", "ffff", strings.Repeat("x", maxPayload+1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var framed, read bytes.Buffer
		keep := func(payload []byte) error {
			_, err := read.Write(payload)
			return err
		}
		_ = eachPacket(bytes.NewReader(data), keep)
		if read.Len() > len(data) {
			t.Errorf("%d bytes came of %d", read.Len(), len(data))
		}
		read.Reset()
		_, _ = packets{&framed}.Write(data)
		framed.WriteString("0000")
		if err := eachPacket(&framed, keep); err != nil || !bytes.Equal(read.Bytes(), data) {
			t.Errorf("%q came back as %q, %v", data, &read, err)
		}
	})
}
