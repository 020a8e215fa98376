// Package configfile finds and reads the configuration file, and reports mistakes in
// it with their line and a hint. The importing package defines the keys of a profile.
package configfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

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
		return File{path, AsUTF8(data)}, nil
	}
	return File{Path: Paths()[0]}, nil
}

// AsUTF8 removes a byte order mark, and converts the UTF-16 that it may announce.
// It changes no character.
func AsUTF8(data []byte) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data)) // these decoders accept any bytes
	return text
}
