// Package launch starts an agent's command behind the walls that a profile asks
// for. qubicle exec calls it directly; for a run, the guest does.
package launch

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox"
)

// maxCopied is for settings and instructions. Larger things belong in read_only.
const maxCopied = 8 << 20

// Plan is a command and its walls. The caller makes it, and it may then travel
// to another machine.
type Plan struct {
	Job sandbox.Job `json:"job"`
	// ReadOnly has paths of the machine that runs the command.
	ReadOnly exact.List `json:"read_only,omitempty"`
}

// NewPlan reads what profile takes from the caller's machine.
func NewPlan(profile config.Profile, argv []string) (Plan, error) {
	files, err := readFiles(config.Strings(profile.Copy))
	return Plan{
		Job: sandbox.Job{
			Argv:  argv,
			Setup: profile.Setup,
			Env:   sandbox.PassedEnv(config.Strings(profile.Env)),
			Files: files,
		},
		ReadOnly: config.Strings(profile.ReadOnly),
	}, err
}

// readFiles reads files and folders of the home. It follows links, since
// dotfiles often are links.
func readFiles(paths []string) ([]sandbox.File, error) {
	var files []sandbox.File
	var total int64
	for len(paths) > 0 {
		path := paths[0]
		paths = paths[1:]
		info, err := os.Stat(xdg.Expand(path))
		if err != nil {
			return nil, failure.Hint(fmt.Errorf("copy: %w", err), "create it, or take it out of copy in the profile")
		}
		if total += info.Size(); total > maxCopied {
			return nil, failure.Hint(fmt.Errorf("copy: more than %s, at %s", config.Size(maxCopied), path),
				"name large things in read_only instead")
		}
		switch {
		case info.IsDir():
			var entries []fs.DirEntry
			entries, err = os.ReadDir(xdg.Expand(path))
			for _, entry := range entries {
				paths = append(paths, path+"/"+entry.Name())
			}
		case info.Mode().IsRegular():
			file := sandbox.File{Path: exact.String(strings.TrimPrefix(path, "~/")), Executable: info.Mode()&0o100 != 0}
			file.Content, err = os.ReadFile(xdg.Expand(path))
			files = append(files, file)
		}
		if err != nil {
			return nil, fmt.Errorf("copy: %w", err)
		}
	}
	return files, nil
}

// Site is the place where a command runs.
type Site struct {
	// Mounts hold the workspace.
	Mounts []sandbox.Mount
	// Dir is where the command starts.
	Dir string
	// Home and Temp back the command's home and /tmp. Empty means memory.
	Home, Temp string
	// Stdin, if set, is given to the command as it is.
	Stdin *os.File
}

// Start runs the plan at site.
func (p Plan) Start(site Site) (*sandbox.Process, error) {
	view, err := p.view(site)
	if err != nil {
		return nil, err
	}
	walls, err := view.Command()
	if err != nil {
		return nil, err
	}
	job := p.Job
	job.Dir = exact.String(site.Dir)
	job.Env = slices.Concat(sandbox.LocalEnv(), job.Env, []string{"HOME=" + home()})
	if site.Stdin != nil {
		job.OwnStdin, walls.Stdin = true, site.Stdin
	}
	return sandbox.Start(walls, job)
}

// home is the path of the real home, so that toolchains find themselves.
func home() string {
	if dir := fsutil.Real(xdg.Home()); dir != "/" {
		return dir
	}
	return "/home/agent"
}

func (p Plan) view(site Site) (sandbox.View, error) {
	var view sandbox.View
	for target, source := range map[string]string{"/tmp": site.Temp, home(): site.Home} {
		if source == "" {
			view.Add(sandbox.Scratch, "", target)
		} else {
			view.Add(sandbox.Writable, source, target)
		}
	}
	view.Mounts = append(view.Mounts, site.Mounts...)
	for _, name := range p.ReadOnly {
		path := xdg.Expand(name)
		if _, err := os.Stat(path); err != nil {
			return view, failure.Hint(fmt.Errorf("read_only: %w", err), "it must exist on the machine that runs the command")
		}
		if fsutil.Within(home(), fsutil.Real(path)) {
			return view, failure.Hint(fmt.Errorf("read_only: %s holds the whole home folder", name), "name the folders that are needed")
		}
		view.Expose(path)
	}
	view.ExposeToolchains()
	for _, argv := range [][]string{p.Job.Setup, p.Job.Argv} {
		if len(argv) > 0 && (filepath.IsAbs(argv[0]) || !strings.Contains(argv[0], "/")) {
			view.ExposeProgram(argv[0])
		}
	}
	return view, nil
}
