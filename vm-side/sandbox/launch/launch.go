// Package launch starts a command in the isolation that a plan asks for. The guest
// calls it for a run, and the host for qubicle exec.
package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/sandbox/container"
)

// Plan is a runproto.Plan on the machine that is to run it.
type Plan runproto.Plan

// job returns the command as the sandbox's init takes it.
func (p Plan) job(view sandbox.View, target Target, found Programs, image runproto.ImageConfig) (sandbox.Job, error) {
	c := p.Command
	job := sandbox.Job{
		Argv: c.Argv, Env: c.Env, Terminal: c.Terminal, Dir: exact.String(target.Dir),
		Stack: view.Stack, Layered: view.Layered, Overlays: view.Overlays, Redirect: view.Redirect, Lasting: target.Lasting, Pauses: c.Pauses,
		Before: target.Before, After: target.After, Brought: cmp.Or(c.Brought, found.Brought), SharesNetwork: len(p.Sidecars) > 0, Bridged: p.Docker,
		Inherited: c.Inherited, Foreign: p.Image != "" || p.Bare || p.Search == runproto.SearchNoSystem, Caches: c.Caches, MountsAccount: view.MountsAccount,
		PidsLimited: p.Resources.Pids > 0 || p.Bare, // a Bare guest is not told its container's limits
	}
	if target.Lasting { // each of its commands inherits by itself
		job.Inherited = runproto.Inherited{}
	}
	if account, _ := ownAccount(); p.Container || p.Bare || !p.NoSandbox { // a whole machine has its own
		job.Account = &account
	}
	for _, file := range slices.Concat(found.Files, c.Files) {
		job.Files = append(job.Files, sandbox.File{Path: file.Path, Content: file.Content, Executable: file.Executable})
	}
	if dev := p.Devcontainer; dev != nil && dev.StartsThere {
		job.Dir = exact.String(p.devcontainerFolder(target, strings.TrimPrefix(target.Dir, target.Project)))
		target.Project = p.devcontainerFolder(target, "")
	}
	site := Site{Project: exact.String(target.Project), Dir: job.Dir, Sidecars: p.sidecarNames(), Needless: c.Needless, Agent: c.Agent}
	if err := target.Services.ConfigureJob(&job, site); err != nil {
		return job, err
	}
	if p.NoSandbox {
		p.giveRoot(&job, view, image.Account)
	} else {
		job.Confinement = view.Confinement(p.Nested)
	}
	if p.NoSandbox || p.Bare { // the workspace may be another user's
		target.GitSettings = append(slices.Clip(target.GitSettings), "safe.directory", "*")
	}
	if p.Docker {
		job.Env = append(job.Env, "DOCKER_HOST="+DockerHost)
		job.Before = append(slices.Clip(job.Before), sandbox.Step{
			Name: "starting Docker", Cure: "see its message above", Program: sandbox.Program{Argv: []string{sandbox.Guest, DockerCommand}},
		})
	}
	if p.Devcontainer != nil {
		p.addDevcontainer(&job, target, image)
	}
	if len(c.Setup) > 0 {
		job.Before = append(slices.Clip(job.Before), sandbox.Step{
			Name: "setup", Cure: "fix setup in the profile", Program: sandbox.Program{Argv: c.Setup, Dir: job.Dir},
		})
	}
	if p.Image == "" && !p.Bare && !p.NoToolchains { // an image brings its own PATH
		job.Env = slices.Concat(sandbox.LocalEnv(), job.Env)
		job.Explain(found.FromPath)
	}
	// mise would ask whether to trust the project, and in here there is nothing to protect from it.
	// npm notes in the home folder when it has looked for its own update, and so would look in every run.
	job.Env = slices.Concat([]string{"MISE_TRUSTED_CONFIG_PATHS=/", "npm_config_update_notifier=false"}, job.Env, []string{"HOME=" + Home()})
	job.Files = append(job.Files, p.startupFiles(view, job.Files, target)...)
	return job, nil
}

// giveRoot completes the job of a command that has no sandbox.
func (p Plan) giveRoot(job *sandbox.Job, view sandbox.View, account *runproto.Account) {
	job.Root = &sandbox.Root{Machine: !p.Container && !p.Bare}
	for _, m := range view.Mounts {
		if m.Kind == sandbox.Writable && (p.Container || m.Target != "/tmp") { // a machine's root can delete anything
			job.Root.Reclaim = append(job.Root.Reclaim, m.Target)
		}
	}
	if !p.Container {
		return
	}
	// Podman's own filter allows user namespaces. Docker's does not, and there they would be root's.
	job.Confinement = &sandbox.Confinement{Root: true, Nested: p.Nested || !p.engine().Docker}
	mounts := view.Mounts
	if p.Image == "" {
		mounts = slices.Concat(mounts, sandbox.SystemMounts())
	}
	for _, m := range mounts {
		if m.Kind == sandbox.ReadOnly && !strings.HasPrefix(m.Target, "/sys/") {
			job.Root.ReadOnly = append(job.Root.ReadOnly, m.Target)
		}
	}
	if account != nil {
		job.Root.User = fmt.Sprintf("%d:%d", account.UID, account.GID)
	}
	for i, file := range job.Files {
		if file.Path == sandbox.SSHConfig && p.Image != "" {
			job.Files[i].Path = sandbox.SSHDropIn
		}
	}
}

func (p Plan) engine() container.Engine { return container.EngineOf(runproto.Plan(p)) }

// Limits returns the limits that a cgroup enforces.
func (p Plan) Limits() cgroup.Limits {
	return cgroup.Limits{Memory: p.Resources.Memory, Pids: p.Resources.Pids, CPUs: p.Resources.CPUs}
}
