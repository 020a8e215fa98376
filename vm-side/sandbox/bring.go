package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

const (
	// broughtSystem holds the parts of this machine's system that an agent needs. The image has its own at their paths.
	broughtSystem = "/.qubicle/host"
	// broughtLinks is added to the end of the job's PATH.
	broughtLinks = ownFolder + "/bin"
)

// Bring shows an image this machine's installation of an agent, and that of its interpreter.
// It returns nil if there is none.
func (v *View) Bring(name string) (*runproto.Brought, error) {
	found, outside := LookPath(name, UserPath), View{Project: v.Project}
	if !filepath.IsAbs(found) || v.inProject(fsutil.Real(found)) {
		return nil, nil
	}
	if err := outside.ExposeProgram(name, UserPath); err != nil {
		return nil, err
	}
	v.needed, v.installed = append(v.needed, outside.needed...), append(v.installed, outside.installed...)
	show := func(source, target string) {
		if !slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Kind == ReadOnly && fsutil.Within(target, m.Target) }) {
			v.Add(ReadOnly, source, target)
		}
	}
	for _, m := range outside.Mounts {
		if m.Kind == ReadOnly {
			show(m.Source, m.Target)
		}
	}
	place := func(program string) exact.String {
		program = fsutil.Real(program)
		if !inSystem(program) || fsutil.Within(program, xdg.Home()) {
			return exact.String(program)
		}
		part := program
		if before, _, inPackage := strings.Cut(program, "/node_modules/"); inPackage {
			part = before + "/node_modules"
		}
		show(part, broughtSystem+part)
		return exact.String(broughtSystem + program)
	}
	b := &runproto.Brought{Name: exact.String(name), Program: place(found)}
	if n := readNeeds(found); !n.IsELF {
		b.InterpreterName = exact.String(n.Interpreter)
	}
	if path := LookPath(string(b.InterpreterName), UserPath); b.InterpreterName != "" && !filepath.IsAbs(string(b.InterpreterName)) && filepath.IsAbs(path) {
		b.Interpreter = place(path)
	}
	return b, nil
}

// bring is Init's side. If the image lacks the agent, it makes the brought one available, or says
// why that cannot run here.
func bring(b *runproto.Brought, argv []string) ([]string, error) {
	if b == nil {
		return argv, nil
	}
	name, binary := string(b.Name), string(b.Program)
	if found, err := lookPath(name); err == nil && fsutil.Real(found) != binary { // the image has its own
		return argv, nil
	}
	links := map[string]string{filepath.Base(name): binary}
	if b.InterpreterName != "" {
		links[filepath.Base(string(b.InterpreterName))] = string(b.Interpreter)
	}
	err := errors.Join(os.MkdirAll(broughtLinks, 0o755), os.Setenv("PATH", os.Getenv("PATH")+":"+broughtLinks))
	for link, target := range links {
		if target != "" {
			err = errors.Join(err, os.Symlink(target, filepath.Join(broughtLinks, link)))
		}
	}
	if err == nil && b.InterpreterName != "" {
		binary, err = lookPath(string(b.InterpreterName))
		if err != nil {
			err = fmt.Errorf("it needs %s, which the image lacks", b.InterpreterName)
		}
	}
	if err == nil {
		err = checkLibraries(binary)
	}
	if err != nil && slices.Contains(argv, name) { // another command may not need it
		return nil, failure.Hint(fmt.Errorf("%s is not in the image, and the copy from outside cannot run there: %s", untrusted.Name(name), untrusted.Text(err.Error())),
			"install it in the image, or use an image of the same distribution as that machine")
	}
	if i := slices.Index(argv, name); i >= 0 && filepath.IsAbs(name) {
		argv[i] = string(b.Program)
	}
	return argv, nil
}

// checkLibraries asks a program's loader whether it has all that the program needs.
func checkLibraries(program string) error {
	n := readNeeds(program)
	loader := n.Interpreter
	if !n.IsELF || loader == "" { // a script's own errors say what it lacks, and a static program lacks nothing
		return nil
	} else if _, err := os.Stat(loader); err != nil {
		return fmt.Errorf("%s needs the loader %s, which the image lacks", filepath.Base(program), loader)
	}
	if output, err := exec.Command(loader, "--list", fsutil.Real(program)).CombinedOutput(); err != nil {
		return errors.New(untrusted.Clip(strings.TrimSpace(string(output)), 500))
	}
	return nil
}
