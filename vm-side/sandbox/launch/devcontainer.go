package launch

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

// addDevcontainer adds the settings of the image and then those of devcontainer.json. The variables
// of the profile and of the services come later, and so win.
func (p Plan) addDevcontainer(job *sandbox.Job, target Target, image runproto.ImageConfig) {
	env := slices.Concat(image.Env, image.Dev.Env, p.Devcontainer.Env)
	if account := image.Account; account != nil {
		job.ImageHome, env = exact.String(account.Home), append(env, "USER="+account.Name, "LOGNAME="+account.Name)
		if account.Home == Home() && target.Say != nil {
			target.Say("the image's own files in " + Home() + " are hidden, because your home folder has the same path")
		}
	}
	if folder := p.Devcontainer.Folder; folder != p.devcontainerFolder(target, "") && target.Say != nil {
		target.Say("the project cannot be at " + untrusted.Name(folder) + ", where its dev container expects it, because that overlaps another of the guest's folders")
	}
	container := append(slices.Clip(env), "HOME="+Home())
	var remote []string
	for _, entry := range slices.Concat(image.Dev.RemoteEnv, p.Devcontainer.RemoteEnv) {
		remote = append(remote, expandContainerEnv(entry, container))
	}
	probe := sandbox.Step{Probe: &sandbox.Probe{Flags: runproto.ProbeFlags[cmp.Or(p.Devcontainer.Probe, image.Dev.Probe, "loginInteractiveShell")], Fixed: []string{"HOME"}}}
	for _, entry := range slices.Concat(remote, job.Env) {
		name, _, _ := strings.Cut(entry, "=")
		probe.Probe.Fixed = append(probe.Probe.Fixed, name)
	}
	job.Env = slices.Concat(env, remote, job.Env)
	if probe.Probe.Flags != nil {
		job.Before = append(slices.Clip(job.Before), probe)
	}
	dir, steps := p.devcontainerFolder(target, p.Devcontainer.Subfolder), len(job.Before)
	for _, phase := range runproto.Phases {
		for _, step := range slices.Concat(image.Dev.Steps, p.Devcontainer.Steps) {
			if step.Phase != phase || len(step.Argv) == 0 || target.SkipsPhases {
				continue
			}
			cure := "fix it in devcontainer.json"
			if !p.NoSandbox {
				cure += ", or add --no-sandbox if it needs root or sudo"
			}
			job.Before = append(slices.Clip(job.Before), sandbox.Step{
				Name: phase, Cure: cure, Program: sandbox.Program{Argv: step.Argv, Dir: exact.String(dir)},
			})
		}
	}
	if probe.Probe.Flags != nil && len(job.Before) > steps { // they may have added to the shell's files
		job.Before = append(job.Before, probe)
	}
}

// devcontainerFolder returns the path by which the dev container knows a folder of the project.
func (p Plan) devcontainerFolder(target Target, name string) string {
	if slices.ContainsFunc(target.Mounts, func(m sandbox.Mount) bool { return m.Target == p.Devcontainer.Folder }) {
		return path.Join(p.Devcontainer.Folder, name)
	}
	return path.Join(target.Project, name)
}

// expandContainerEnv replaces each ${containerEnv:NAME} and ${containerEnv:NAME:DEFAULT}.
func expandContainerEnv(text string, env []string) string {
	before, rest, _ := strings.Cut(text, "${containerEnv:")
	reference, after, found := strings.Cut(rest, "}")
	if !found {
		return text
	}
	name, value, _ := strings.Cut(reference, ":")
	for _, entry := range env {
		if later, matches := strings.CutPrefix(entry, name+"="); matches {
			value = later
		}
	}
	return before + value + expandContainerEnv(after, env)
}
