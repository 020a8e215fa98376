package store

import (
	"os"
	"path/filepath"
	"strings"
)

// The trouble is often a full disk. So its file is written when the run is made, and later only overwritten.
const (
	troubleName = "trouble"
	troubleSize = 1024
)

// SetTrouble says why the run's work is not being stored, or with "" that it is.
func (r *Live) SetTrouble(text string) {
	padded := make([]byte, troubleSize)
	copy(padded, text)
	if f, err := os.OpenFile(filepath.Join(r.dir, troubleName), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = f.Write(padded) // the holder says it too
		f.Close()
	}
}

func (r *Run) readTrouble() string {
	padded, _ := os.ReadFile(filepath.Join(r.dir, troubleName))
	return strings.ToValidUTF8(strings.TrimRight(string(padded), "\x00"), "")
}
