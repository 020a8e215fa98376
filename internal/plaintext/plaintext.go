// Package plaintext reads line-based files, such as keys and certificates, as editors
// and web pages leave them. It is not for formats in which a value can span lines.
package plaintext

import (
	"strings"

	"qubicle/internal/configfile"
)

// Clean returns the text of a UTF-8 or UTF-16 file with Unix line ends. It removes
// indentation, which may be no-break spaces from a web page, and it empties comment lines.
func Clean(data []byte) string {
	// A file may end in DOS's end-of-file mark, or in half a UTF-16 unit.
	text := strings.TrimRight(configfile.AsUTF8(data), "\x1a\ufffd")
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		lines[i] = strings.Trim(line, " \t\u00a0\u200b\ufeff")
		if strings.HasPrefix(lines[i], "#") {
			lines[i] = ""
		}
	}
	return strings.Join(lines, "\n")
}
