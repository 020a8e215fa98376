// Package launch starts a command in the isolation that a plan asks for. The guest
// calls it for a run, and the host for qubicle exec.
package launch

import (
	"slices"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

// Plan is a runproto.Plan on the machine that is to run it.
type Plan runproto.Plan

// job returns the command as the sandbox's init takes it.
func (p Plan) job(view sandbox.View, target Target, toolchainFiles []runproto.File) (sandbox.Job, error) {
	c := p.Command
	job := sandbox.Job{
		Setup: c.Setup, Argv: c.Argv, Env: c.Env, Terminal: c.Terminal, Dir: exact.String(target.Dir),
		FindProtection: target.FindProtection, Overlays: view.Overlays, Redirect: view.Redirect, Lasting: target.Lasting,
	}
	if !p.NoSandbox {
		job.Confinement = view.Confinement(p.Nested)
	}
	for _, file := range slices.Concat(toolchainFiles, c.Files) {
		job.Files = append(job.Files, sandbox.File{Path: file.Path, Content: file.Content, Executable: file.Executable})
	}
	if err := target.Services.ConfigureJob(&job, target, c.Agent); err != nil {
		return job, err
	}
	if p.Image == "" { // an image brings its own PATH
		job.Env = slices.Concat(sandbox.LocalEnv(), job.Env)
	}
	// mise would ask whether to trust the project, and in here there is nothing to protect from it.
	job.Env = slices.Concat([]string{"MISE_TRUSTED_CONFIG_PATHS=/"}, job.Env, []string{"HOME=" + Home()})
	job.Files = append(job.Files, p.startupFiles(view, job.Files, target)...)
	return job, nil
}
