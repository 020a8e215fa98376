// Package launch starts an agent's command behind the walls that a profile asks
// for. qubicle exec calls it directly; for a run, the guest does.
package launch

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/cgroup"
	"qubicle/vm-side/links"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/trust"
)

// maxCopied is for settings and instructions. Larger things belong in read_only.
const maxCopied = 8 << 20

// Plan is a command and its walls. The caller makes it, and it may then travel
// to another machine.
type Plan struct {
	Job sandbox.Job `json:"job"`
	// ReadOnly has paths of the machine that runs the command.
	ReadOnly exact.List `json:"read_only,omitempty"`
	// Secrets stay hidden, in whatever folder they lie.
	Secrets exact.List    `json:"secrets,omitempty"`
	Limits  cgroup.Limits `json:"limits"`
	Nested  bool          `json:"nested,omitempty"`

	// Container adds layer 3, with container.Spec's meaning of Image.
	Container bool         `json:"container,omitempty"`
	Image     exact.String `json:"image,omitempty"`
	// NoSandbox drops layer 2. The caller allows it only inside another layer.
	NoSandbox bool `json:"no_sandbox,omitempty"`
}

// NewPlan reads what profile takes from the caller's machine.
func NewPlan(profile config.Profile, argv []string) (Plan, error) {
	if err := links.CheckEnv(profile); err != nil {
		return Plan{}, err
	}
	var secrets []string
	for _, path := range profile.Secrets {
		secrets = append(secrets, fsutil.Real(xdg.Expand(string(path))))
	}
	files, err := readFiles(config.Strings(profile.Copy), secrets)
	return Plan{
		Job: sandbox.Job{
			Argv:  argv,
			Setup: profile.Setup,
			Env:   sandbox.PassedEnv(config.Strings(profile.Env)),
			Files: files,
		},
		Secrets:  secrets,
		ReadOnly: config.Strings(profile.ReadOnly),
		Limits:   cgroup.Limits{Memory: int64(profile.Memory), Pids: int(profile.Pids)},
		Nested:   profile.Nested,
	}, err
}

// readFiles reads files and folders of the home. It follows links, since
// dotfiles often are links.
func readFiles(paths, secrets []string) ([]sandbox.File, error) {
	var files []sandbox.File
	var total int64
	for len(paths) > 0 {
		path := paths[0]
		paths = paths[1:]
		info, err := os.Stat(xdg.Expand(path))
		if err != nil {
			return nil, failure.Hint(fmt.Errorf("copy: %w", err), "create it, or take it out of copy in the profile")
		}
		if err := trust.CheckLinks(xdg.Expand(path)); err != nil {
			return nil, fmt.Errorf("copy: %w", err)
		}
		total += info.Size()
		if total > maxCopied {
			return nil, failure.Hint(fmt.Errorf("copy: more than %s, at %s", config.Size(maxCopied), path),
				"name large things in read_only instead")
		}
		switch {
		case slices.Contains(secrets, fsutil.Real(xdg.Expand(path))):
			return nil, failure.Hint(fmt.Errorf("copy would give the key %s to the agent", path), "name the other files one by one")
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
