// Package policy reads and evaluates the qrexec policy language of Qubes OS 4.3,
// with the verdicts of Qubes' own engine, and holds Qubicle's policy files.
//
// It only predicts: on Qubes, every call is decided by qrexec.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Where Qubes keeps its policy.
const (
	RuntimeDir = "/run/qubes/policy.d"
	Dir        = "/etc/qubes/policy.d"
	LegacyDir  = "/etc/qubes-rpc/policy"
)

const (
	maxDepth = 100      // of includes; only a loop goes this deep
	maxBytes = 16 << 20 // in all; a stock system has well under 1 MiB
)

// Policy is a list of rules, of which the first that matches a call decides it.
type Policy struct {
	Rules []*Rule
	Files []string // all that were read
}

// Error is a fault that keeps policy from loading. Qubes then refuses every call.
type Error struct {
	Position
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Position, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// locate adds a position to err, unless it already has one.
func locate(at Position, err error) error {
	if _, located := errors.AsType[*Error](err); located || err == nil {
		return err
	}
	return &Error{at, err}
}

// Loader reads policy from the given folders.
type Loader struct {
	// Dirs are read as one folder. Of two files with one name the earlier wins.
	// All but the last may be missing.
	Dirs []string
	// Legacy is the folder that !compat-4.0 reads. If empty, that adds no rules.
	Legacy string
	// Overlay is text to read as if it were in these files, which need not exist.
	Overlay map[string]string
}

// Load reads the policy. Its error is an [*Error].
func (l Loader) Load() (*Policy, error) {
	r := reader{Loader: l}
	byName := map[string]string{}
	for i, dir := range l.Dirs {
		files, err := r.policyFiles(dir)
		if err != nil && (i == len(l.Dirs)-1 || !errors.Is(err, fs.ErrNotExist)) {
			return nil, locate(Position{File: dir}, err)
		}
		for _, file := range files {
			byName[filepath.Base(file)] = cmp.Or(byName[filepath.Base(file)], file)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		file := byName[name]
		if err := r.file(scope{base: filepath.Dir(file)}, file); err != nil {
			return nil, locate(Position{File: file}, err)
		}
	}
	return &r.policy, nil
}

type reader struct {
	Loader
	policy Policy
	bytes  int
}

// scope is what a file inherits from the one that includes it.
type scope struct {
	base  string   // of relative paths: the outermost file's folder
	call  []string // service and argument, if the file is in the syntax of Qubes 4.0
	depth int
}

func (s scope) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(s.base, path)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// list returns the files in dir that are not hidden, in order.
func (r *reader) list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if file := filepath.Join(dir, entry.Name()); isFile(file) {
			files = append(files, file)
		}
	}
	for file := range r.Overlay {
		if filepath.Dir(file) == filepath.Clean(dir) {
			files = append(files, file)
		}
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool { return filepath.Base(file)[0] == '.' }), nil
}

func (r *reader) policyFiles(dir string) ([]string, error) {
	files, err := r.list(dir)
	files = slices.DeleteFunc(files, func(file string) bool { return filepath.Ext(file) != ".policy" })
	for _, file := range files {
		if !fileAlphabet.Matches(filepath.Base(file)) {
			return nil, locate(Position{File: file}, errors.New("a policy file's name may hold only a-z, 0-9 and _.-"))
		}
	}
	return files, err
}

func (r *reader) read(file string) (string, error) {
	if text, found := r.Overlay[file]; found {
		return text, nil
	}
	if !isFile(file) {
		return "", fmt.Errorf("%s is missing or not a file", file)
	}
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	return string(data), err
}

// Qubes' engine is in Python, and splits lines and fields as Python does.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func isSpace(c rune) bool { return unicode.IsSpace(c) || '\x1c' <= c && c <= '\x1f' }

func (r *reader) file(s scope, file string) error {
	s.depth++
	if s.depth > maxDepth {
		return fmt.Errorf("%s includes itself", file)
	}
	text, err := r.read(file)
	if err != nil {
		return err
	}
	r.bytes += len(text)
	if r.bytes > maxBytes {
		return fmt.Errorf("the policy is larger than %d MiB", maxBytes>>20)
	}
	r.policy.Files = append(r.policy.Files, file)
	for i, line := range strings.Split(lineEnds.Replace(text), "\n") {
		at := Position{file, i + 1}
		if err := r.line(s, at, strings.TrimFunc(line, isSpace)); err != nil {
			return locate(at, err)
		}
	}
	return nil
}

var legacySpelling = strings.NewReplacer("$include:", "!include ", "$", "@", ",", " ")

func (r *reader) line(s scope, at Position, line string) error {
	switch {
	case !utf8.ValidString(line):
		return errors.New("this is not UTF-8: save the file in that encoding")
	case strings.HasPrefix(line, "\ufeff") && s.call == nil:
		return errors.New("qrexec does not take a byte order mark: save the file without it")
	case line == "" || line[0] == '#':
		return nil
	case s.call != nil:
		line = legacySpelling.Replace(line)
	}
	fields := strings.FieldsFunc(line, isSpace)
	if line[0] == '!' {
		return r.directive(s, fields[0], fields[1:])
	}
	rule, err := parseRule(at, slices.Concat(s.call, fields))
	if err == nil {
		r.policy.Rules = append(r.policy.Rules, rule)
	}
	return err
}

func (r *reader) directive(s scope, name string, args []string) error {
	switch {
	case name == "!include" && len(args) == 1:
		return r.file(s, s.resolve(args[0]))
	case s.call != nil:
		return errors.New("the only directive in a service's own file is !include FILE")
	case name == "!include-dir" && len(args) == 1:
		files, err := r.policyFiles(s.resolve(args[0]))
		for i := 0; err == nil && i < len(files); i++ {
			err = r.file(s, files[i])
		}
		return err
	case name == "!include-service" && len(args) == 3:
		return r.serviceFile(s, args[0], args[1], s.resolve(args[2]))
	case name == "!compat-4.0" && len(args) == 0:
		return r.legacy(scope{base: r.Legacy, depth: s.depth})
	}
	return errors.New("a directive is !include FILE, !include-dir DIR, !include-service SERVICE ARGUMENT FILE or !compat-4.0")
}

func (r *reader) serviceFile(s scope, service, argument, file string) error {
	if err := checkService(service, argument); err != nil {
		return err
	}
	s.call = []string{service, argument}
	return r.file(s, file)
}

// legacy reads the policy of Qubes 4.0: a file for each SERVICE or SERVICE+ARGUMENT.
func (r *reader) legacy(s scope) error {
	if r.Legacy == "" {
		return nil
	}
	files, err := r.list(r.Legacy)
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file string) bool {
		return !callAlphabet.Matches(filepath.Base(file)) || slices.Contains([]string{".rpmsave", ".rpmnew", ".swp"}, filepath.Ext(file))
	})
	// By service, and a service's own file after those for its arguments.
	order := func(file string) string {
		service, argument, found := strings.Cut(filepath.Base(file), "+")
		if !found {
			argument = "~"
		}
		return service + " " + argument
	}
	slices.SortFunc(files, func(a, b string) int { return strings.Compare(order(a), order(b)) })
	for _, file := range files {
		service, argument, found := strings.Cut(filepath.Base(file), "+")
		argument = "+" + argument
		if !found {
			argument = Any
		}
		if err := r.serviceFile(s, service, argument, file); err != nil {
			return err
		}
		if !found {
			continue
		}
		// No later rule applies to an argument that has its own file.
		for _, target := range []string{anyVM, adminVM} {
			rule, err := parseRule(Position{File: file}, []string{service, argument, anyVM, target, string(Deny)})
			if err != nil {
				return err
			}
			r.policy.Rules = append(r.policy.Rules, rule)
		}
	}
	return nil
}
