package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"qubicle/internal/config"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/trial"
)

// mode is a way to run a command on a layer that changes what the command can do.
type mode struct {
	name  string
	layer config.Layer
	flags []string
	// settings, if set, returns more keys for the profile.
	settings func(config.Profile) map[string]any
	// inDevcontainer is set if the trial runs in a build or a sidecar, and the command only reports it.
	inDevcontainer bool
	ownKernel      bool
	// unpromised are the vectors that the mode may leave open.
	unpromised []string
}

const (
	dockerMode  = "docker"
	runtimeMode = "runtime"
	buildMode   = "build"
)

var modes = []mode{
	{name: "root", layer: backend.Container, flags: []string{"--no-sandbox"}, unpromised: []string{trial.RiskyCalls}},
	{name: buildMode, layer: backend.Container, flags: []string{"--devcontainer"}, inDevcontainer: true, unpromised: []string{trial.RiskyCalls}},
	{name: "sidecar", layer: backend.Container, flags: []string{"--devcontainer"}, inDevcontainer: true},
	{name: dockerMode, layer: backend.Container, settings: func(config.Profile) map[string]any { return map[string]any{"engine": string(config.Docker)} }},
	// In these two, the system calls and the devices are those of the guest's own kernel.
	{name: runtimeMode, layer: backend.Container, ownKernel: true, unpromised: []string{trial.RiskyCalls, trial.SeeDevices}, settings: func(p config.Profile) map[string]any {
		return map[string]any{"runtime": string(cmp.Or(p.Runtime, "runsc")), "engine": string(cmp.Or(p.Engine, "podman"))}
	}},
	{name: "vm-root", layer: backend.VM, flags: []string{"--no-sandbox"}, ownKernel: true, unpromised: []string{trial.RiskyCalls, trial.SeeDevices}},
}

func findMode(name string) (mode, bool) {
	for _, m := range modes {
		if m.name == name {
			return m, true
		}
	}
	return mode{}, false
}

// Unused reports whether a column is for an engine, a runtime or a cluster that the profile does not name.
func Unused(column string, profile config.Profile) bool {
	return column == dockerMode && profile.Engine != config.Docker || column == runtimeMode && profile.Runtime == "" ||
		column == string(backend.Kubernetes) && profile.Kubernetes.Image == "" && profile.Layer != backend.Kubernetes
}

// writeDevcontainer adds a dev container whose images hold qubicle-guest and the canaries' names.
// It returns the argument with which the command gets the report.
func (t *Tester) writeDevcontainer(project string, m mode, canaries []byte) (argument string, err error) {
	program, err := os.ReadFile(t.guest)
	files := map[string]string{
		".devcontainer.json": `{"dockerComposeFile": "compose.yaml", "service": "main"}`,
		"Dockerfile":         "FROM scratch\nCOPY qubicle canaries /\nEXPOSE 18099\n",
		"compose.yaml":       "services:\n  main: {build: .}\n",
		"canaries":           string(canaries),
	}
	argument = trial.PrintReport
	if m.name == buildMode {
		files["Dockerfile"] += fmt.Sprintf("RUN [\"/qubicle\", %q, %q]\n", trial.Command, trial.RecordReport)
	} else {
		files["compose.yaml"] += fmt.Sprintf("  trial: {build: ., command: [/qubicle, %s, %s]}\n", trial.Command, trial.ServeReport)
		argument = trial.FetchReport
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(project, name), []byte(content), 0o644))
	}
	return argument, errors.Join(err, os.WriteFile(filepath.Join(project, "qubicle"), program, 0o755))
}
