package review

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
)

// The kind of a caller says which of its words may be calls.
type kind int

const (
	// shellScript may use a folder or a script by any word. It may call another file by any word
	// with a slash or a dot, and by one that it gives to an interpreter or an option.
	shellScript kind = iota
	// settings has commands among its values. Its words with a slash or a dot count.
	settings
	// code names many files that it only reads or writes. It calls what it imports, what it
	// gives to an interpreter, and the scripts that it names.
	code
	// mentions is data, or something that the user starts. It calls only the scripts that it names.
	mentions
	// instructions is prose for an agent. Only its imports and embedded commands count.
	instructions
)

// kindOf returns the kind of a file that is held by its name, or else that is called.
func kindOf(file string, held bool) kind {
	name := strings.ToLower(path.Base(file))
	extension := path.Ext(name)
	isData := slices.Contains([]string{".json", ".jsonc", ".toml", ".yaml", ".yml"}, extension)
	switch {
	case slices.Contains([]string{".md", ".mdc", ".txt"}, extension) || strings.HasSuffix(name, "rules") || strings.HasSuffix(name, "hints"),
		held && onRequest().MatchString(file):
		return instructions
	case isShellName(name) || strings.HasPrefix(name, ".envrc"):
		return shellScript
	case slices.Contains([]string{".gitattributes", ".gitmodules", ".gitignore", ".xml", ".iml"}, extension),
		name == "launch.json", notedIndex().match(name) != "", isData && !held:
		return mentions
	case isData || extension == name || extension == ".pkl" || extension == ".code-workspace":
		return settings
	case extension == "":
		return shellScript
	}
	return code
}

func isShellName(name string) bool {
	return slices.Contains([]string{".sh", ".bash", ".zsh"}, path.Ext(name))
}

var (
	// onRequest matches an agent's prompts and skills, which run only when somebody asks for them.
	onRequest = pattern.Lazy(`/\.[\w-]+/(commands|prompts|skills)/`)
	// permission matches what an agent may do unasked, such as "Read(src/main.go)". That is no call.
	permission = pattern.Lazy(`"[A-Z][A-Za-z]+\(.*?\)"`)
	// redirection matches a file to which a shell writes.
	redirection = pattern.Lazy(`(?m)(^|[ \t0-9&])>>?[ \t]*[\w./-]+`)
	// embedded matches what an agent loads or runs by itself: @file, !`command`, and a hook in front matter.
	embedded = pattern.Lazy("(?m)(^|\\s)@\\S+|!`.*?`|^[ \t-]*command:.*")
	// quoted matches a file name with a space in it.
	quoted = pattern.Lazy(`["']([\w$./-][\w$./ -]* [\w./-]+)\\?["']`)
	// pythonImport matches the module, and the names that are taken from it, which may be modules too.
	pythonImport = pattern.Lazy(`(?m)^[ \t]*from +([\w.]+) +import +(\([^)]*|.*)|^[ \t]*import +([\w., ]+)(?:$|[#;\r])|-m["', ]+([\w.]+)`)
)

// commands returns the part of a caller's text that can call anything.
func (k kind) commands(text string) string {
	if k == instructions {
		return strings.Join(embedded().FindAllString(text, -1), "\n")
	}
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if start := strings.TrimSpace(line); !strings.HasPrefix(start, "# ") && !strings.HasPrefix(start, "// ") {
			kept.WriteString(line)
		}
	}
	if k == shellScript {
		return redirection().ReplaceAllString(kept.String(), "")
	}
	if k == settings {
		return permission().ReplaceAllString(kept.String(), "")
	}
	return kept.String()
}

var unescaper = strings.NewReplacer(`\n`, " ", `\t`, " ", `\/`, "/", "$HOME/", "~/", "${HOME}/", "~/")

// splitWords returns the runs of characters that a path, or the name of a task, can have.
func splitWords(text string) []string {
	return strings.FieldsFunc(unescaper.Replace(text), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-+./~@$*:%", r)
	})
}

// loaders are the words after which a script names a file that it runs.
var loaders = strings.Fields(". source_env source_env_if_exists dash zsh import from require require_relative load dofile source node tsx ts-node bun deno run python python3 ruby perl php sh bash")

// names returns the paths that the words of a caller's text may stand for, in order.
func (from caller) names(text string, words []string) (names []mark) {
	seen := map[mark]bool{}
	add := func(reach reach, paths ...string) {
		for _, path := range paths {
			if name := (mark{path, reach}); !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
	}
	if from.kind != mentions && (from.kind != code || strings.HasSuffix(from.path, ".py")) {
		add(anyFile, pythonFiles(text)...)
	}
	if from.kind == shellScript || from.kind == settings {
		for _, match := range quoted().FindAllStringSubmatch(text, -1) {
			add(anyFile, spellings(match[1])...)
		}
	}
	loads := false
	for i, word := range words {
		if i >= 2 && words[i-2] == "go" && words[i-1] == "run" {
			add(itsGoSource, withoutVariable(word))
		}
		for name := range strings.SplitSeq(strings.ReplaceAll(word, ":-", ":"), ":") { // as in ${TOOL:-./tool}
			name = strings.TrimLeft(name, "@")
			if from.kind == instructions { // it may end a sentence
				name = strings.TrimRight(name, ".")
			}
			switch {
			case name == "" || from.kind != shellScript && !strings.ContainsAny(name, "./"):
			case from.kind == instructions && word[0] == '@':
				add(asText, name)
			case from.kind == mentions || !loads && (from.kind == code || !strings.ContainsAny(name, "./")):
				add(aScript, withoutVariable(name))
			default:
				add(anyFile, spellings(name)...)
			}
		}
		loads = slices.Contains(loaders, path.Base(word)) || word[0] == '-' && (loads || from.kind == shellScript)
	}
	return names
}

// withoutVariable drops a variable in front of a name. It stands for a folder that the caller knows.
func withoutVariable(name string) string {
	if i := strings.LastIndexByte(name[:strings.LastIndexByte(name, '/')+1], '$'); i >= 0 {
		_, name, _ = strings.Cut(name[i:], "/")
	}
	return name
}

// spellings returns the files that a word may mean. JavaScript imports a file with another
// extension or none.
func spellings(word string) []string {
	names := []string{withoutVariable(word)}
	if (strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../")) && !isShellName(word) && !strings.ContainsAny(word, "*$") {
		for _, ending := range []string{".js", ".ts", "/index.js", "/index.ts"} {
			names = append(names, strings.TrimSuffix(word, ".js")+ending)
		}
	}
	return names
}

// pythonFiles returns the files that the import statements and -m options in text may load.
func pythonFiles(text string) (names []string) {
	for _, match := range pythonImport().FindAllStringSubmatch(text, -1) {
		for _, name := range splitWords(match[2] + match[3] + match[4]) {
			module := strings.Trim(strings.ReplaceAll(match[1]+"."+name, ".", "/"), "/")
			names = append(names, module+"/__main__.py")
			for part := range fsutil.SelfAndParents(path.Clean(module)) {
				names = append(names, part+".py", part+"/__init__.py")
			}
		}
	}
	return names
}
