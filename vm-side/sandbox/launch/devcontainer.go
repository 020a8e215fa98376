package launch

import (
	"slices"
	"strings"

	"qubicle/internal/exact"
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
	container := append(slices.Clip(env), "HOME="+Home())
	for _, entry := range slices.Concat(image.Dev.RemoteEnv, p.Devcontainer.RemoteEnv) {
		env = append(env, expandContainerEnv(entry, container))
	}
	job.Env = append(env, job.Env...)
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
				Name: phase, Cure: cure, Program: sandbox.Program{Argv: step.Argv, Dir: exact.String(target.Project)},
			})
		}
	}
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
