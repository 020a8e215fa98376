// Package inplace runs a command in the sandbox, at the project's own path. The command works on the
// project's private layer, and its changes arrive as if it had worked in place.
package inplace

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/layer"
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
	// Layer is nil if the sandbox has no project.
	Layer   *layer.Layer
	Network *Network
}

// Options describe a Sandbox.
type Options struct {
	Profile   config.Profile
	Project   project.Project
	Workspace runproto.Access
	// Argv is empty for a session. Command is what the records of its changes call it.
	Argv, Command []string
	// Client names the sandbox in prompts.
	Client string
	Log    audit.Log
	Person ask.Person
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

// Prepare opens the project's layer, and calls the gateway and the vault. Close must follow.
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
	p.Command.Setup = nil // setup prepares a fresh copy, and the layer has what the user has installed
	s := &Sandbox{Plan: launch.Plan(p), Target: launch.Target{Dir: launch.Home()}}
	s.Network, err = startNetwork(ctx, o, agent.APIs)
	if err != nil {
		return nil, err
	}
	if o.Workspace != runproto.NoAccess {
		s.Layer, err = OpenLayer(ctx, o)
		if err != nil {
			s.Network.Close()
			return nil, err
		}
		s.Target = launch.Target{Mounts: s.Layer.Mounts(), Stack: s.Layer.Stack(), Unstack: s.Layer.Unstack, Project: root, Dir: filepath.Join(root, o.Project.Subfolder)}
		s.addSigning()
	}
	s.Target.Say, s.Target.Services = say, s.Network
	return s, nil
}

// OpenLayer opens the layer of the project and the profile.
func OpenLayer(ctx context.Context, o Options) (*layer.Layer, error) {
	return layer.Open(ctx, layer.Options{
		Project: o.Project, Profile: o.Profile, Limits: plan.LimitsOf(o.Profile), ReadOnly: o.Workspace == runproto.ReadOnly, Command: o.Command, Say: o.Person.Say,
	})
}

// addSigning makes git sign in the project what the user's signs, if the vault can.
func (s *Sandbox) addSigning() {
	if commits, tags := s.Layer.Signing(); commits || tags {
		canCommits, canTags := s.Network.Signs()
		config := git.ConfigText([]string{"commit.gpgSign", strconv.FormatBool(commits && canCommits), "tag.gpgSign", strconv.FormatBool(tags && canTags)})
		s.Plan.Command.Files = append(s.Plan.Command.Files, runproto.File{Path: layer.SigningConfig, Content: []byte(config)})
	}
}

// Close ends the calls, and takes the last changes into the project. The sandbox's processes must all have ended.
func (s *Sandbox) Close() error {
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(s.Network.Close)
	if s.Layer == nil {
		return nil
	}
	return s.Layer.Close()
}
