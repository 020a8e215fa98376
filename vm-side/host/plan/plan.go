// Package plan loads a profile and builds from it the runproto.Plan that a guest or a
// sandbox runs.
package plan

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// New returns the plan for running argv, which may start an agent, under profile in the
// project at root. It reads the variables and files that the profile passes from the host.
func New(profile config.Profile, root string, argv []string, agent presets.Match) (runproto.Plan, error) {
	if err := CheckEnv(profile.Env); err != nil {
		return runproto.Plan{}, profile.ErrorAt(err, "env")
	}
	custom, err := customAgent(agent.Agent)
	if err != nil {
		return runproto.Plan{}, err
	}
	var secrets []string
	for _, path := range profile.Secrets {
		secrets = append(secrets, fsutil.Real(xdg.Expand(string(path))))
	}
	caches, err := borrowedCaches(profile, root, secrets)
	if err != nil {
		return runproto.Plan{}, err
	}
	files, err := readFiles(config.Strings(profile.Copy), secrets)
	return runproto.Plan{
		Command: runproto.Command{
			Argv:         argv,
			Setup:        profile.Setup,
			Env:          append(sandbox.PassedEnv(), resolveEnv(profile.Env)...),
			Files:        files,
			Agent:        custom,
			AgentProgram: exact.String(agent.Program()),
		},
		Secrets:   secrets,
		Borrowed:  caches,
		ReadOnly:  config.Strings(profile.ReadOnly),
		Resources: runproto.Resources{Memory: int64(profile.Memory), Pids: int(profile.Pids), CPUs: float64(profile.CPUs), Disk: int64(profile.Disk)},
		Nested:    profile.Nested,
	}, err
}

// Sidecars returns the profile's sidecars, in the order of their names.
func Sidecars(profile config.Profile) (sidecars []runproto.Sidecar, err error) {
	for _, name := range slices.Sorted(maps.Keys(profile.Sidecars)) {
		s := profile.Sidecars[name]
		if err := CheckEnv(s.Env); err != nil {
			return nil, profile.ErrorAt(err, "sidecar", name, "env")
		}
		sidecars = append(sidecars, runproto.Sidecar{Name: name, Image: exact.String(s.Image), Env: resolveEnv(s.Env), Command: s.Command, Ready: s.Ready})
	}
	return sidecars, nil
}

// readFiles reads the files and folders of the home that the profile's copy key lists. It
// follows links, because dotfiles are often links.
func readFiles(paths, secrets []string) ([]runproto.File, error) {
	var files []runproto.File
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
			file := runproto.File{Path: exact.String(strings.TrimPrefix(path, "~/")), Executable: info.Mode()&0o100 != 0}
			file.Content, err = os.ReadFile(xdg.Expand(path))
			files = append(files, file)
		}
		if err != nil {
			return nil, fmt.Errorf("copy: %w", err)
		}
	}
	return files, nil
}

// maxCopied limits the total size of copy, which is meant for settings and instructions.
// Larger files belong in read_only.
const maxCopied = 8 << 20
