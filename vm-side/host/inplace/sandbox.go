package inplace

import (
	"context"
	"errors"
	"os"
	"sync"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/trust"
)

// Sandbox is all that a command, or a session of commands, needs in order to start.
type Sandbox struct {
	Plan   launch.Plan
	Target launch.Target
	// Guard is nil if the sandbox has no project.
	Guard   *Guard
	Network *Network
}

// Options describe a Sandbox.
type Options struct {
	Profile   config.Profile
	Project   project.Project
	Workspace runproto.Access
	// Argv is empty for a session.
	Argv []string
	// Client names the sandbox in prompts.
	Client string
	Log    audit.Log
	Person ask.Person
	// Watcher, if set, gets the project's folders.
	Watcher *Watcher
	// OnNoNetwork, if set, is told instead of Person when the proxy dies.
	OnNoNetwork func(error)
}

// SearchPath returns the PATH that a process must have before it calls Prepare. From then on, the
// project's folders can hold programs that the command wrote.
func SearchPath(proj project.Project, access runproto.Access) string {
	if access != runproto.ReadWrite {
		return os.Getenv("PATH")
	}
	return trust.SearchPath(os.Getenv("PATH"), proj.Root)
}

// Prepare starts to scan the project, and calls the gateway and the vault. Close must follow.
func Prepare(ctx context.Context, o Options) (_ *Sandbox, err error) {
	agent, err := presets.Find(o.Profile.File(), "", o.Argv)
	if err != nil {
		return nil, err
	}
	root := o.Project.Root
	if o.Workspace == runproto.NoAccess {
		root = runproto.Workspace
	}
	say := func(text string) { o.Person.Say("%s", text) }
	p, err := plan.New(o.Profile, root, o.Argv, agent, say)
	if err != nil {
		return nil, err
	}
	if p.Resources.Disk > 0 {
		return nil, o.Profile.ErrorAt(failure.Hint(errors.New("exec cannot enforce disk"), "use qubicle run, or a profile without disk"), "disk")
	}
	p.Command.Setup = nil // setup prepares a fresh copy, and exec works on the project itself
	s := &Sandbox{Plan: launch.Plan(p), Target: launch.Target{Dir: launch.Home()}}
	s.Network, err = startNetwork(ctx, o, agent.APIs)
	if err != nil {
		return nil, err
	}
	if o.Workspace != runproto.NoAccess {
		s.Guard = NewGuard(ctx, o)
		s.Target = s.Guard.Target()
	}
	s.Target.Say, s.Target.Services = say, s.Network
	return s, nil
}

// Close ends the calls, and returns a description of each held path that the sandbox has left.
func (s *Sandbox) Close() (planted []string, err error) {
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(s.Network.Close)
	if s.Guard == nil {
		return nil, nil
	}
	return s.Guard.Finish()
}
