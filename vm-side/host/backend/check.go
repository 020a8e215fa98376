package backend

import (
	"errors"
	"fmt"

	"qubicle/internal/failure"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/launch"
)

var errDockerNeedsMachine = failure.Hint(errors.New("docker = true makes the command root of a whole machine"), "use --layer vm or --layer qubes, with --no-sandbox")

// checkEngine refuses what Docker cannot do as safely as Podman.
func (r Request) checkEngine() error {
	switch {
	case !container.EngineOf(r.Plan).Docker:
		return nil
	case r.Profile.Devcontainer:
		return failure.Hint(errors.New("a dev container is not built with Docker, whose builder has this machine's network and files"),
			"install Podman and take engine out of the profile, or build an image that you trust and give --image")
	case len(r.Plan.Sidecars) > 0 && launch.Plan(r.Plan).Limits() != cgroup.Limits{}:
		return failure.Hint(errors.New("with Docker, a sidecar cannot share the command's limits"), "use Podman, or remove memory, pids and cpus from the profile")
	}
	return nil
}

// checkOwnMachine is for the layers whose guest is a VM.
func (r Request) checkOwnMachine() error {
	switch p, engine := r.Plan, container.EngineOf(r.Plan); {
	case p.Docker && p.Container:
		return failure.Hint(errors.New("docker = true does not go with an image, a dev container or a sidecar"), "leave those out; the command can start containers itself")
	case p.Docker && !p.NoSandbox:
		return failure.Hint(errors.New("docker = true makes the command root in the guest"), "add --no-sandbox")
	case p.Container && engine.Docker:
		return failure.Hint(errors.New("containers in a VM or a disposable are run with Podman"), "take engine out of the profile")
	case engine.OwnKernel():
		return failure.Hint(fmt.Errorf("the runtime %s is for the container layer", engine.Runtime), "take runtime out of the profile; this layer has its own kernel")
	}
	return nil
}
