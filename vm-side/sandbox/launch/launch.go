// Package launch starts a command in the isolation that a plan asks for. The guest
// calls it for a run, and the host for qubicle exec.
package launch

import (
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

// Plan is a runproto.Plan on the machine that is to run it.
type Plan runproto.Plan

// job returns the command as the sandbox's init takes it.
func (p Plan) job() sandbox.Job {
	c := p.Command
	job := sandbox.Job{Setup: c.Setup, Argv: c.Argv, Env: c.Env, Terminal: c.Terminal}
	for _, file := range c.Files {
		job.Files = append(job.Files, sandbox.File{Path: file.Path, Content: file.Content, Executable: file.Executable})
	}
	return job
}
