package repo

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"debug/gosym"
	"fmt"
	gobuild "go/build"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// linked returns the packages that have code in a built program.
func linked(t *testing.T, program string) []string {
	f, err := elf.Open(harness.Built(program))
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

func TestEachProgramLinksOnlyItsOwnPart(t *testing.T) {
	t.Parallel()
	both := []string{"qubicle/vm-side", "net/http", "crypto/tls", "qubicle/qrexec-services/run", "qubicle/qrexec-services/gateway", "github.com/spf13", "regexp"}
	for program, forbidden := range map[string][]string{
		"qubicle-dom0":    slices.Concat(both, []string{"github.com/BurntSushi", "github.com/libp2p", "golang.org/x/crypto", "qubicle/split-ssh"}),
		"qubicle-gateway": {"qubicle/vm-side", "qubicle/qrexec-services/run", "qubicle/split-ssh/client", "qubicle/policy", "qubicle/dom0", "github.com/spf13"},
		"qubicle":         {"qubicle/vm-side/guest", "qubicle/qrexec-services/gateway/"},
		"qubicle-guest":   {"qubicle/vm-side/host", "qubicle/qrexec-services/gateway/"},
		"qubicle-vault":   slices.Concat(both, []string{"github.com/godbus", "qubicle/policy", "qubicle/dom0"}),
	} {
		// No process that has keys emulates a terminal, answers DNS or reads a Compose file.
		if program != "qubicle-guest" {
			forbidden = append(forbidden, "github.com/compose-spec", "github.com/moby/buildkit", "oras.land", "go.yaml.in", "github.com/charmbracelet/x/vt", "golang.org/x/net/dns")
		}
		packages := linked(t, program)
		harness.Equal(t, slices.Contains(packages, "qubicle/internal/failure"), true)
		for _, name := range packages {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(name+"/", prefix) }) {
				t.Errorf("%s links %s", program, name)
			}
		}
	}
}

func TestTheAuditPageListsWhatIsBuilt(t *testing.T) {
	t.Parallel()
	sections := strings.Split(manual(t)[harness.Source("docs/audit.md")], "\n## ")
	ceilings := regexp.MustCompile(`at most (\d),(\d{3})`).FindAllStringSubmatch(sections[0], -1)
	for i, program := range []string{"dom0/qubicle-dom0", "split-ssh/qubicle-vault", "qrexec-services/qubicle-gateway"} {
		var listed []string
		for _, cell := range regexp.MustCompile("(?m)^\\| `([^|]*)` \\|").FindAllStringSubmatch(sections[1]+sections[2+i], -1) {
			listed = append(listed, strings.Split(cell[1], "`, `")...)
		}
		built := map[string]int{}
		countLines(t, program, built)
		harness.Equal(t, fmt.Sprint(slices.Sorted(slices.Values(listed))), fmt.Sprint(slices.Sorted(maps.Keys(built))))
		if _, ok := built["internal/config"]; ok && i < 2 {
			t.Errorf("%s imports internal/config, so every new key would grow it", program)
		}
		total := 0
		for _, lines := range built {
			total += lines
		}
		if ceiling, _ := strconv.Atoi(ceilings[i][1] + ceilings[i][2]); total > ceiling {
			t.Errorf("%s has %d lines, and the page says %s", program, total, ceilings[i][0])
		}
	}
}

func TestTheGatewayLinksFewModules(t *testing.T) {
	t.Parallel()
	info, err := buildinfo.ReadFile(harness.Built("qubicle-gateway"))
	harness.Must(t, err)
	if count := len(info.Deps); count == 0 || count > 12 {
		t.Errorf("qubicle-gateway links %d modules, and may link 12", count)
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
