package untrusted

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
)

// PrintJSON writes value as indented JSON in which every character is Visible.
func PrintJSON(w io.Writer, value any) error {
	var plain strings.Builder
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, JSON(plain.String()))
	return err
}

// JSON rewrites JSON text so that every character that is not Visible is a \u
// escape. Encoders leave C1 and bidirectional controls raw.
func JSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || Visible(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
