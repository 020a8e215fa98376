// Package untrusted makes text from another domain safe to show. Its results hold only visible
// characters, so the text cannot control a terminal, reorder a line or hide a part of itself.
package untrusted

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"qubicle/internal/syntax"
)

// Visible reports whether r is drawn as itself. Of the spaces, only the ASCII space counts.
func Visible(r rune) bool {
	if r < utf8.RuneSelf {
		return ' ' <= r && r <= '~'
	}
	return unicode.IsPrint(r) && !Invisible(r)
}

// Invisible reports whether r is drawn as nothing. That covers format characters (including the
// bidirectional controls), fillers and variation selectors.
func Invisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp,
		unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// Line escapes s so that it stays on one line.
func Line(s string) string { return escape(s, "") }

// Text escapes s but keeps its newlines and tabs.
func Text(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case Visible(r) || strings.ContainsRune(keep, r):
			b.WriteRune(r)
		default:
			quoted := strconv.QuoteRuneToASCII(r)
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// Name formats a file name or the like. It quotes a name that needs escapes, so that the result
// cannot be confused with a name that contains backslashes.
func Name(s string) string {
	if s != "" && Line(s) == s && !strings.ContainsAny(s, `"\`) && strings.TrimSpace(s) == s {
		return s
	}
	return `"` + Line(strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s)) + `"`
}

// Shell shows arguments as a command line that bash or zsh would split back
// into the same arguments.
func Shell(args ...string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		switch {
		case (syntax.Alphanumeric + "_-+=.,/:@%").Matches(arg):
			quoted[i] = arg
		case Line(arg) == arg:
			quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		default:
			quoted[i] = "$'" + Line(strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(arg)) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Clip shortens s to at most limit characters and marks the cut.
func Clip(s string, limit int) string {
	if utf8.RuneCountInString(s) <= limit {
		return s
	}
	return string([]rune(s)[:limit-1]) + "…"
}
