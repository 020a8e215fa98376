package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// Home is the command's home folder. It has the path of the real home, so that toolchains find themselves.
func Home() string {
	if dir := fsutil.Real(xdg.Home()); dir != "/" {
		return dir
	}
	return "/home/agent"
}

func (p Plan) view(target Target) (sandbox.View, error) {
	view := sandbox.View{Protection: target.Protection}
	for name, inside := range map[string]string{"tmp": "/tmp", "home": Home()} {
		if target.Scratch == "" {
			view.Add(sandbox.Scratch, "", inside)
			continue
		}
		if err := os.MkdirAll(filepath.Join(target.Scratch, name), 0o700); err != nil {
			return view, err
		}
		view.Add(sandbox.Writable, filepath.Join(target.Scratch, name), inside)
	}
	view.Mounts = append(view.Mounts, target.Mounts...)
	return p.WithPrograms(view)
}

// WithPrograms adds to view what the command may read of this machine besides
// the system: the profile's read_only, toolchains, and its own installation.
func (p Plan) WithPrograms(view sandbox.View) (sandbox.View, error) {
	for _, name := range p.ReadOnly {
		path := xdg.Expand(name)
		if _, err := os.Stat(path); err != nil {
			return view, failure.Hint(fmt.Errorf("read_only: %w", err), "it must exist on the machine that runs the command")
		}
		if fsutil.Within(Home(), fsutil.Real(path)) {
			return view, failure.Hint(fmt.Errorf("read_only: %s holds the whole home folder", name), "name the folders that are needed")
		}
		if err := trust.CheckLinks(path); err != nil {
			return view, fmt.Errorf("read_only: %w", err)
		}
		if p.Image != "" {
			view.Add(sandbox.ReadOnly, path, path)
		} else {
			view.Expose(path)
		}
	}
	if p.Image == "" { // an image has its own programs
		if err := p.exposePrograms(&view); err != nil {
			return view, err
		}
	}
	for _, secret := range p.Secrets {
		view.Hide(secret)
	}
	// Whoever can read a lock file can take the lock.
	view.Hide(fsutil.Real(xdg.State()))
	return view, nil
}

func (p Plan) exposePrograms(view *sandbox.View) (err error) {
	view.ExposeToolchains()
	for _, argv := range [][]string{p.Command.Setup, p.Command.Argv} {
		if len(argv) > 0 && (filepath.IsAbs(argv[0]) || !strings.Contains(argv[0], "/")) {
			err = errors.Join(err, view.ExposeProgram(argv[0], sandbox.UserPath))
		}
	}
	return err
}
