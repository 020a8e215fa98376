package repo

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/test/harness"
)

func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	files, _ := filepath.Glob(harness.Source("docs/*.md"))
	for _, file := range append(files, harness.Source("README.md"), harness.Source("CHANGELOG.md")) {
		text, err := os.ReadFile(file)
		harness.Must(t, err)
		pages[file] = string(text)
	}
	return pages
}

func blocks(page, language string) []string {
	var found []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

// TestTheManualsExamples runs each transcript, and loads each configuration.
func TestTheManualsExamples(t *testing.T) {
	t.Parallel()
	runName := regexp.MustCompile(`\b[0-9a-f]{8}\b`)
	transcripts := 0
	for file, page := range manual(t) {
		for _, toml := range blocks(page, "toml") {
			if _, err := config.Parse(file, []byte(toml)); err != nil {
				t.Error(err)
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)[^):]*\)`).FindAllStringSubmatch(page, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(file), link[1])); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
		for _, transcript := range blocks(page, "shell-session") {
			w, got := harness.NewWorld(t), ""
			for line := range strings.Lines(transcript) {
				if command, ok := strings.CutPrefix(line, "$ "); ok {
					got += line + w.Sh("exec 2>&1; set +e; "+command+"true")
				}
			}
			harness.Equal(t, runName.ReplaceAllString(got, "RUN"), runName.ReplaceAllString(transcript, "RUN"))
			transcripts++
		}
	}
	harness.Equal(t, transcripts > 0, true)
}

func TestTheReferenceIsComplete(t *testing.T) {
	t.Parallel()
	page := manual(t)[harness.Source("docs/configuration.md")]
	var keys func(reflect.Type)
	keys = func(table reflect.Type) {
		for field := range table.Fields() {
			name, inner := field.Tag.Get("toml"), field.Type
			for inner.Kind() == reflect.Slice || inner.Kind() == reflect.Map {
				inner = inner.Elem()
			}
			if inner.Kind() == reflect.Struct && name != "" {
				keys(inner)
			} else if name != "" && name != "-" {
				harness.Contains(t, page, "`"+name+"`")
			}
		}
	}
	keys(reflect.TypeFor[config.Profile]())
	words := harness.NewWorld(t).Sh(`for c in $(qubicle __complete '' 2>/dev/null | cut -f1 | grep -v '^:\|help\|completion'); do
		echo "qubicle $c"; qubicle $c --help | sed -n 's/^ *\(--[a-z-]*\) .*/\1/p'; done`)
	harness.Contains(t, page, strings.Split(strings.TrimSpace(words), "\n")...)
}

func TestEachPromiseNamesATest(t *testing.T) {
	t.Parallel()
	rows := regexp.MustCompile("(?m)\\| `([a-z0-9]+)` \\| `(Test.*)` \\|$").FindAllStringSubmatch(manual(t)[harness.Source("docs/threat-model.md")], -1)
	harness.Equal(t, len(rows) > 0, true)
	w := harness.NewWorld(t)
	for _, row := range rows {
		for name := range strings.SplitSeq(row[2], "`, `") {
			w.Sh(`grep -rq "^func $1(" "$2"`, name, harness.Source("test/"+row[1]))
		}
	}
}
