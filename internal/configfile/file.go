// Package configfile finds and reads the configuration file, and reports mistakes in
// it with their line and a hint. The importing package defines the keys of a profile.
package configfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"qubicle/internal/failure"
	"qubicle/internal/xdg"
)

// File is a configuration file. If there is none, Text is empty and Path is where to create one.
type File struct{ Path, Text string }

// Paths lists where the file may be, in the order that Load tries them. None is in
// the project, which the agent can write.
func Paths() []string {
	return []string{
		filepath.Join(xdg.ConfigHome(), "qubicle/config.toml"),
		"/usr/local/etc/qubicle/config.toml",
		"/etc/qubicle/config.toml",
	}
}

// Load reads the first of Paths that exists. It is not an error if none does.
func Load() (File, error) {
	for _, path := range Paths() {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return File{}, failure.Hint(fmt.Errorf("cannot read the configuration: %w", err),
				"make it a readable file, or remove it")
		}
		return File{path, Decode(data)}, nil
	}
	return File{Path: Paths()[0]}, nil
}

// Decode returns the text of a UTF-8 or UTF-16 file with Unix line ends. It removes
// indentation, which may be no-break spaces from a web page, and it empties comment
// lines, which may be in another encoding. Line numbers do not change.
func Decode(data []byte) string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(AsUTF8(data)), "\n")
	for i, line := range lines {
		lines[i] = strings.Trim(line, " \t\u00a0\u200b\ufeff")
		if strings.HasPrefix(lines[i], "#") {
			lines[i] = ""
		}
	}
	return strings.Join(lines, "\n")
}

// AsUTF8 is the part of Decode that loses nothing that the user has written.
func AsUTF8(data []byte) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data)) // these decoders accept any bytes
	// A file may end in DOS's end-of-file mark, or in half a UTF-16 unit.
	return strings.TrimRight(text, "\x1a\ufffd")
}
