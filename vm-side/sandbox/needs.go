package sandbox

import (
	"bytes"
	"debug/elf"
	"encoding/gob"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/cache"
	"qubicle/internal/pattern"
	"qubicle/internal/version"
	"qubicle/vm-side/git/snapshot"
)

// needs is what a file says about the other files that it runs with.
type needs struct {
	// IsCode is set for a script with a #! line, and for an ELF file.
	IsCode, IsELF bool
	// Interpreter is a script's, or the loader of an ELF file. Wrapped is the program that a script hands over to.
	Interpreter, Wrapped string
	// Libraries are searched for in RunPath.
	Libraries, RunPath []string
	// Stamp says which version of the file this describes.
	Stamp snapshot.Stamp
}

// maxWrapper is how much of a script is read.
const maxWrapper = 4096

var handOver = pattern.Lazy(`(?m)^\s*exec\s+(?:"((?:/|\$HOME/|\$\{HOME\}/)[^"$]+)"|'(/[^']+)'|((?:/|~/|\$HOME/|\$\{HOME\}/)[^\s"'$;]+))(?:\s|$)`)

var handOverNearby = pattern.Lazy(`(?m)^\s*exec\s+"?(?:\$\(dirname "?\$0"?\)|\$\{0%/\*\})"?(/[^\s"'$;]+)"?(?:\s|$)`)

func readNeeds(path string) (n needs) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return n
	}
	defer f.Close()
	start := make([]byte, maxWrapper)
	size, _ := f.Read(start)
	if bytes.HasPrefix(start, []byte(elf.ELFMAG)) {
		return readELF(f)
	}
	text, isScript := strings.CutPrefix(string(start[:size]), "#!")
	if !isScript {
		return n
	}
	line, _, _ := strings.Cut(text, "\n")
	n.IsCode = true
	for _, word := range strings.Fields(line) {
		if n.Interpreter == "" && filepath.Base(word) != "env" && word[0] != '-' && !strings.Contains(word, "=") {
			n.Interpreter = word
		}
	}
	if strings.HasSuffix(n.Interpreter, "sh") && strings.Contains(text, "exec") {
		if match := handOver().FindStringSubmatch(text); match != nil {
			n.Wrapped = strings.NewReplacer("$HOME", "~", "${HOME}", "~").Replace(strings.Join(match[1:], ""))
		} else if match := handOverNearby().FindStringSubmatch(text); match != nil {
			n.Wrapped = filepath.Join(filepath.Dir(path), match[1])
		}
	}
	return n
}

// Loader returns the dynamic loader of a program, or "".
func Loader(program string) string {
	if n := readNeeds(program); n.IsELF {
		return n.Interpreter
	}
	return ""
}

func readELF(f *os.File) (n needs) {
	n.IsCode, n.IsELF = true, true
	defer func() { _ = recover() }() // the package promises nothing for a damaged file
	file, err := elf.NewFile(f)
	if err != nil {
		return n
	}
	if i := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }); i >= 0 {
		name, _ := io.ReadAll(io.LimitReader(file.Progs[i].Open(), unix.PathMax))
		n.Interpreter = string(bytes.TrimRight(name, "\x00"))
	}
	n.Libraries, _ = file.DynString(elf.DT_NEEDED) // a static program has none
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := file.DynString(tag)
		origin := filepath.Dir(f.Name())
		n.RunPath = append(n.RunPath, filepath.SplitList(strings.NewReplacer("$ORIGIN", origin, "${ORIGIN}", origin).Replace(strings.Join(lists, ":")))...)
	}
	return n
}

// knownNeeds saves reading every program on PATH for every start.
type knownNeeds struct {
	file        cache.Entry
	saved, used map[string]needs
	// read counts the files that had to be read.
	read int
}

// worthSaving is the number of files that take longer to read than a cache.
const worthSaving = 16

func loadNeeds(searchPath string) *knownNeeds {
	k := &knownNeeds{file: cache.Usual.For("programs", version.Version, searchPath), used: map[string]needs{}}
	if data, err := os.ReadFile(k.file.Path); err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&k.saved) != nil {
		k.saved = nil
	}
	return k
}

// of takes a real path. A nil k reads the file.
func (k *knownNeeds) of(path string, stat *unix.Stat_t) needs {
	if k == nil {
		return readNeeds(path)
	}
	n, stamp := k.saved[path], snapshot.StampOf(stat)
	if n.Stamp != stamp {
		n = readNeeds(path)
		n.Stamp, k.read = stamp, k.read+1
	}
	if stamp.Changed < snapshot.Settled() {
		k.used[path] = n
	}
	return n
}

func (k *knownNeeds) save() {
	var encoded bytes.Buffer
	if k.read >= worthSaving && gob.NewEncoder(&encoded).Encode(k.used) == nil {
		_ = k.file.Save(encoded.Bytes()) // a failure only costs time
	}
}
