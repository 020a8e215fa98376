package ui

import (
	"path"
	"slices"
	"strings"

	"qubicle/internal/pattern"
)

// A library of lexers would add 11 ms to every start of this program, and could backtrack on a guest's
// text. So one pattern, which takes linear time, colours what most languages share.

const (
	stringsAndNumbers = `("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`" + `)|(\b\d[\w.]*)`
	keywords          = `(\b(?:and|as|async|await|break|case|catch|class|const|continue|def|default|defer|do|done|elif|else|end|enum|esac|except|export|extends|false|False|fi|` +
		`finally|fn|for|from|func|function|go|if|impl|import|in|interface|lambda|let|match|mut|new|nil|None|not|null|or|package|private|pub|public|raise|range|` +
		`return|select|self|static|struct|switch|then|this|throw|trait|true|True|try|type|use|var|void|while|with|yield)\b)`
)

var (
	withSlashes = pattern.Lazy(`(//.*|/\*.*?(?:\*/|$))|` + stringsAndNumbers + "|" + keywords)
	withHashes  = pattern.Lazy(`((?:^|\s)#.*)|` + stringsAndNumbers + "|" + keywords)
	// tokenStyles has one for each group of those patterns.
	tokenStyles = []string{cyan, yellow, yellow, violet}
)

// highlight colours a line of a file.
func (p palette) highlight(name, line string) string {
	tokens := withSlashes
	switch extension := path.Ext(name); {
	case !bool(p) || slices.Contains([]string{".md", ".txt", ".rst", ".lock", ".sum"}, extension):
		return line
	case slices.Contains([]string{"", ".py", ".rb", ".sh", ".bash", ".pl", ".toml", ".yml", ".yaml", ".mk", ".nix", ".ex", ".exs", ".r", ".conf", ".tf"}, extension):
		tokens = withHashes
	}
	var out strings.Builder
	end := 0
	for _, match := range tokens().FindAllStringSubmatchIndex(line, -1) {
		group := slices.IndexFunc(match[2:], func(offset int) bool { return offset >= 0 }) / 2
		out.WriteString(line[end:match[0]] + p.paint(tokenStyles[group], line[match[0]:match[1]]))
		end = match[1]
	}
	return out.String() + line[end:]
}
