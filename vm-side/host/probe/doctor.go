package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/backend/kube"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/sandbox/container"
)

// Check is one line of qubicle doctor.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Needed is set if the profile cannot run without it.
	Needed bool `json:"needed"`
}

// Doctor checks whether git, each layer, Landlock and resource limits work on this
// machine.
func Doctor(ctx context.Context, profile config.Profile) ([]Check, error) {
	var checks []Check
	note := func(name string, needed bool, detail string, err error) {
		if err != nil {
			detail = err.Error()
		}
		checks = append(checks, Check{name, err == nil, detail, needed})
	}
	gitVersion, err := git.CheckVersion(ctx)
	note("git", true, gitVersion, err)

	err = checkPrograms(ctx)
	note("programs", true, "qubicle, qubicle-guest and qubicle-gateway have the same version", err)
	if err != nil {
		return checks, nil
	}

	tester, err := NewTester(profile)
	if err != nil {
		return nil, err
	}
	defer tester.Close()
	chosen := backend.Choose(profile)
	for _, layer := range backend.Layers {
		if layer.OtherQubes && (layer.Name == chosen.Name || qrexec.InQube()) {
			hops := checkHops(ctx, tester, profile)
			failed := slices.ContainsFunc(hops, func(c Check) bool { return c.Needed && !c.OK })
			checks = append(checks, Check{string(layer.Name), !failed, "each hop follows", layer.Name == chosen.Name})
			for _, hop := range hops {
				hop.Needed = hop.Needed && layer.Name == chosen.Name
				checks = append(checks, hop)
			}
			continue
		}
		column := string(layer.Name)
		if Unused(column, profile) {
			continue
		} else if layer.Remote {
			checks = append(checks, checkCluster(ctx, tester, profile, layer.Name == chosen.Name)...)
			continue
		}
		for _, name := range []string{dockerMode, runtimeMode} {
			if layer.Container && !Unused(name, profile) {
				column = name
			}
		}
		took, err := tester.Try(ctx, column)
		detail := fmt.Sprintf("ran true in %d ms", took.Milliseconds())
		if layer.Name == chosen.Name {
			detail += "; the profile uses this layer"
		}
		note(string(layer.Name), layer.Name == chosen.Name, detail, err)
	}

	err = nil
	if sandbox.Landlock() == 0 {
		err = failure.Hint(errors.New("this kernel has none, or only version 1; the sandbox works without it"),
			"use Linux 5.19 or later, with landlock in the kernel's lsm= option")
	}
	note("landlock", false, fmt.Sprintf("version %d", sandbox.Landlock()), err)
	method, err := tryLimits(float64(profile.CPUs))
	usesOurCgroups := !chosen.OwnKernel && !(container.Engine{Runtime: string(profile.Runtime)}).OwnKernel() && profile.Engine != config.Docker
	note("limits", usesOurCgroups && (profile.Memory > 0 || profile.Pids > 0 || profile.CPUs > 0), "memory and pids can be enforced by "+method, err)
	return append(checks, checkGateway(ctx, profile)...), context.Cause(ctx)
}

func checkPrograms(ctx context.Context) error {
	for _, name := range []string{programs.Guest, programs.Gateway} {
		path, err := programs.Find(name)
		if err != nil {
			return err
		}
		output, err := exec.CommandContext(ctx, path, "--version").Output()
		if theirs := strings.TrimSpace(strings.TrimPrefix(string(output), name+" version ")); err != nil || theirs != version.Version {
			return failure.Hint(fmt.Errorf("qubicle has version %s, and %s has %s", version.Version, path, cmp.Or(theirs, "none")), "install both from one release")
		}
	}
	return nil
}

// tryLimits enforces limits on a process that does nothing.
func tryLimits(cpus float64) (method string, err error) {
	idle := exec.Command("cat")
	input, err := idle.StdinPipe()
	if err == nil {
		err = idle.Start()
	}
	if err != nil {
		return "", err
	}
	group, err := cgroup.Limits{Memory: 1 << 30, Pids: 100, CPUs: cpus}.Enforce(idle.Process.Pid)
	err = errors.Join(err, input.Close(), idle.Wait())
	group.Close()
	return group.Method, err
}

// checkCluster makes a run in a pod, which also checks the pod's network.
func checkCluster(ctx context.Context, t *Tester, profile config.Profile, needed bool) []Check {
	check := func(name string, needed bool, detail string, err error) Check {
		if err != nil {
			detail = strings.TrimPrefix(err.Error(), "warning: "+backend.NoRuntimeClass+"\nqubicle: ")
		}
		return Check{name, err == nil, detail, needed}
	}
	took, runErr := t.Try(ctx, string(backend.Kubernetes))
	var classErr error
	if profile.Kubernetes.RuntimeClass == "" {
		classErr = errors.New(backend.NoRuntimeClass)
	}
	deleted, sweepErr := kube.Sweep()
	return []Check{
		check(string(backend.Kubernetes), needed, fmt.Sprintf("ran true in %d ms, without bubblewrap, in a pod that reaches neither the API nor DNS", took.Milliseconds()), runErr),
		check("runtime", false, profile.Kubernetes.RuntimeClass, classErr),
		check("pods", false, fmt.Sprintf("%d that crashed runs had left were deleted", deleted), sweepErr),
	}
}
