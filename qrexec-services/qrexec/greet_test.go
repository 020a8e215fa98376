package qrexec

import (
	"io"
	"strings"
	"testing"
)

func FuzzGreet(f *testing.F) {
	for _, seed := range []string{"qubicle.Run 1\nrest", "qubicle.Run 12\n", "qubicle.Run 1", "\x1b[2Jwelcome\n", strings.Repeat("x", 100)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, heard string) {
		const ours = "qubicle.Run 1\n"
		peer := strings.NewReader(heard)
		err := Greet(struct {
			io.Reader
			io.Writer
		}{peer, io.Discard}, "qubicle.Run", 1)
		switch read := len(heard) - peer.Len(); {
		case (err == nil) != strings.HasPrefix(heard, ours):
			t.Errorf("%q: %v", heard, err)
		case read > maxGreeting || err == nil && read != len(ours):
			t.Errorf("read %d bytes of %q", read, heard)
		}
	})
}
