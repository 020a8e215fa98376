package repo

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"fmt"
	gobuild "go/build"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/test/harness"
)

// linked returns the packages that have code in a built program.
func linked(t *testing.T, program string) []string {
	f, err := elf.Open(filepath.Join(harness.Stage, "bin", program))
	harness.Must(t, err)
	defer f.Close()
	lines, err := f.Section(".gopclntab").Data()
	harness.Must(t, err)
	table, err := gosym.NewTable(nil, gosym.NewLineTable(lines, f.Section(".text").Addr))
	harness.Must(t, err)
	var packages []string
	for _, function := range table.Funcs {
		packages = append(packages, function.PackageName())
	}
	return slices.Compact(slices.Sorted(slices.Values(packages)))
}

func TestTheTrustedProgramsLinkLittle(t *testing.T) {
	t.Parallel()
	both := []string{"qubicle/vm-side", "net/http", "crypto/tls", "qubicle/qrexec-services/run", "qubicle/qrexec-services/gateway", "github.com/spf13"}
	for program, forbidden := range map[string][]string{
		"qubicle-dom0":  slices.Concat(both, []string{"github.com/BurntSushi", "github.com/libp2p", "golang.org/x/crypto", "qubicle/split-ssh"}),
		"qubicle-vault": slices.Concat(both, []string{"github.com/godbus", "qubicle/policy", "qubicle/dom0"}),
	} {
		packages := linked(t, program)
		harness.Equal(t, slices.Contains(packages, "qubicle/internal/audit"), true)
		for _, name := range packages {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				t.Errorf("%s links %s", program, name)
			}
		}
	}
}

func TestTheAuditPageListsWhatIsBuilt(t *testing.T) {
	t.Parallel()
	sections := strings.Split(manual(t)[harness.Source("docs/audit.md")], "\n## ")
	ceilings := regexp.MustCompile(`under (\d),(\d{3})`).FindAllStringSubmatch(sections[0], -1)
	for i, program := range []string{"dom0/qubicle-dom0", "split-ssh/qubicle-vault"} {
		var listed []string
		for _, cell := range regexp.MustCompile("(?m)^\\| `([^|]*)` \\|").FindAllStringSubmatch(sections[1]+sections[2+i], -1) {
			listed = append(listed, strings.Split(cell[1], "`, `")...)
		}
		built := map[string]int{}
		countLines(t, program, built)
		harness.Equal(t, fmt.Sprint(slices.Sorted(slices.Values(listed))), fmt.Sprint(slices.Sorted(maps.Keys(built))))
		total := 0
		for _, lines := range built {
			total += lines
		}
		if ceiling, _ := strconv.Atoi(ceilings[i][1] + ceilings[i][2]); total >= ceiling || total < ceiling-200 {
			t.Errorf("%s has %d lines, and the page says %s", program, total, ceilings[i][0])
		}
	}
}

// countLines fills in the size of a package, and of all of ours that it imports.
func countLines(t *testing.T, name string, lines map[string]int) {
	pkg, err := gobuild.ImportDir(harness.Source(name), 0)
	harness.Must(t, err)
	for _, file := range pkg.GoFiles {
		text, err := os.ReadFile(filepath.Join(pkg.Dir, file))
		harness.Must(t, err)
		lines[name] += bytes.Count(text, []byte("\n"))
	}
	for _, path := range pkg.Imports {
		if imported, ours := strings.CutPrefix(path, "qubicle/"); ours && lines[imported] == 0 {
			countLines(t, imported, lines)
		}
	}
}

func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	files, _ := filepath.Glob(harness.Source("docs/*.md"))
	for _, file := range append(files, harness.Source("README.md")) {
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
