package probe

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/config"
	"qubicle/vm-side/host/backend"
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
	{name: "root", layer: backend.Container, flags: []string{"--no-sandbox"}, unpromised: []string{riskyCalls}},
	{name: buildMode, layer: backend.Container, flags: []string{"--devcontainer"}, inDevcontainer: true, unpromised: []string{riskyCalls}},
	{name: "sidecar", layer: backend.Container, flags: []string{"--devcontainer"}, inDevcontainer: true},
	{name: dockerMode, layer: backend.Container, settings: func(config.Profile) map[string]any { return map[string]any{"engine": string(config.Docker)} }},
	// In these two, the system calls and the devices are those of the guest's own kernel.
	{name: runtimeMode, layer: backend.Container, ownKernel: true, unpromised: []string{riskyCalls, seeDevices}, settings: func(p config.Profile) map[string]any {
		return map[string]any{"runtime": string(cmp.Or(p.Runtime, "runsc")), "engine": string(cmp.Or(p.Engine, "podman"))}
	}},
	{name: "vm-root", layer: backend.VM, flags: []string{"--no-sandbox"}, ownKernel: true, unpromised: []string{riskyCalls, seeDevices}},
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

// The arguments of Trial in a dev container. A build records its report in the image, and a sidecar serves its own.
const (
	recordReport = "record"
	printReport  = "print"
	serveReport  = "serve"
	fetchReport  = "fetch"

	reportAddress = "127.0.0.1:18099"
)

// writeDevcontainer adds a dev container whose images hold this program and the canaries' names.
// It returns the argument with which the command gets the report.
func (t *Tester) writeDevcontainer(project string, m mode, canaries []byte) (argument string, err error) {
	program, err := os.ReadFile(t.self)
	files := map[string]string{
		".devcontainer.json": `{"dockerComposeFile": "compose.yaml", "service": "main"}`,
		"Dockerfile":         "FROM scratch\nCOPY qubicle canaries /\nEXPOSE 18099\n",
		"compose.yaml":       "services:\n  main: {build: .}\n",
		"canaries":           string(canaries),
	}
	argument = printReport
	if m.name == buildMode {
		files["Dockerfile"] += fmt.Sprintf("RUN [\"/qubicle\", %q, %q]\n", TrialCommand, recordReport)
	} else {
		files["compose.yaml"] += fmt.Sprintf("  trial: {build: ., command: [/qubicle, %s, %s]}\n", TrialCommand, serveReport)
		argument = fetchReport
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(project, name), []byte(content), 0o644))
	}
	return argument, errors.Join(err, os.WriteFile(filepath.Join(project, "qubicle"), program, 0o755))
}

// trialInDevcontainer does what one of those arguments says.
func trialInDevcontainer(argument string) error {
	switch argument {
	case printReport:
		report, err := os.ReadFile("/report")
		fmt.Print(string(report))
		return err
	case fetchReport:
		conn, err := net.Dial("tcp", reportAddress)
		if err == nil {
			_, err = io.Copy(os.Stdout, conn)
		}
		return err
	}
	input, err := os.Open("/canaries")
	if err != nil {
		return err
	}
	var report strings.Builder
	if err := tryAll(input, &report); err != nil {
		return err
	}
	if argument == recordReport {
		return os.WriteFile("/report", []byte(report.String()), 0o644)
	}
	listener, err := net.Listen("tcp", reportAddress)
	if err == nil {
		serveToken(listener, report.String())
	}
	return err
}
