// Package plan resolves what the user has asked for into one description of a run, which has the
// runproto.Plan that a guest or a sandbox runs.
package plan

import (
	"maps"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
)

// New returns the plan for running argv, which may start an agent, under profile in the
// project at root. It reads the variables and files that the profile passes from the host, and
// reports through say what it leaves out.
func New(profile config.Profile, root string, argv []string, agent presets.Match, say func(string)) (runproto.Plan, error) {
	if err := CheckEnv(profile, profile.Env); err != nil {
		return runproto.Plan{}, profile.ErrorAt(err, "env")
	}
	custom, err := customAgent(profile, agent.Agent)
	if err != nil {
		return runproto.Plan{}, err
	}
	secrets := secretFiles(profile)
	caches, err := borrowedCaches(profile, root, secrets)
	if err != nil {
		return runproto.Plan{}, err
	}
	unlent := unlentCaches(root, caches, profile)
	hintAtYarn(say, root, unlent)
	files, leftOut, err := readCopied(config.Strings(profile.Copy), secrets)
	private.Report(say, leftOut, "copy")
	return runproto.Plan{
		Command: runproto.Command{
			Argv:         argv,
			Setup:        profile.Setup,
			Env:          resolveEnv(profile.Env),
			Inherited:    sandbox.Inherit(),
			Caches:       unlent,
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

// secretFiles returns the real paths of the key files and agent sockets of every profile.
func secretFiles(profile config.Profile) (paths []string) {
	for _, path := range profile.Secrets {
		paths = append(paths, fsutil.Real(xdg.Expand(string(path))))
	}
	return paths
}

// sidecars returns the profile's sidecars, in the order of their names.
func sidecars(profile config.Profile) (sidecars []runproto.Sidecar, err error) {
	for _, name := range slices.Sorted(maps.Keys(profile.Sidecars)) {
		s := profile.Sidecars[name]
		if err := CheckEnv(profile, s.Env); err != nil {
			return nil, profile.ErrorAt(err, "sidecar", name, "env")
		}
		sidecars = append(sidecars, runproto.Sidecar{Name: name, Image: exact.String(s.Image), Env: resolveEnv(s.Env), Command: s.Command, Ready: s.Ready})
	}
	return sidecars, nil
}
