package worktree

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// mark identifies the last snapshot that was sent, so that the next can be skipped.
type mark struct {
	// Stamps covers the files' time stamps. It is empty if a program could change a file and leave those alone.
	Stamps string
	// Content covers what was read.
	Content string
}

func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}

func (c Collection) lastMark() (m mark) {
	saved, _ := os.ReadFile(filepath.Join(c.Scratch, "mark")) // the first snapshot finds none
	m.Stamps, m.Content, _ = strings.Cut(string(saved), " ")
	return m
}

func (c Collection) saveMark(m mark) {
	_ = os.WriteFile(filepath.Join(c.Scratch, "mark"), []byte(m.Stamps+" "+m.Content), 0o600) // without it, the next checkpoint is sent again
}

// written returns the folder in which programs really write. A mapping holds a file there, and not that of an overlay.
func (c Collection) written() string {
	if c.Overlay != nil {
		return c.Overlay.Upper
	}
	return c.Workspace
}
