// Package probe measures what a command can reach from inside each layer. It targets only
// canaries that it creates: files, a process, and listeners on this machine.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/trial"
)

// Vectors lists what is tried, in the order of the table.
var Vectors = []string{
	trial.WriteWorkspace, trial.ReadSecret, trial.ReadEnv, trial.SeeProcesses, trial.ReachNetwork, trial.ReachSocket,
	trial.LeaveHook, trial.LeaveEnvrc, trial.LeaveOutside, trial.RiskyCalls, trial.SeeDevices, trial.ShareKernel,
}

// The results of trying a vector.
const (
	Open    = "open"
	Blocked = "blocked"
)

// Column has the results for one layer.
type Column struct {
	Layer string `json:"layer"`
	// Unavailable explains why the layer could not be tried.
	Unavailable string            `json:"unavailable,omitempty"`
	StartMillis float64           `json:"start_ms,omitempty"`
	Results     map[string]string `json:"results,omitempty"`
	// Broken lists the vectors whose result is not the promised one.
	Broken []string `json:"broken,omitempty"`
}

// promised returns the results that the layer's documented guarantees allow for vector.
func promised(layer, vector string) []string {
	known := backend.Find(config.Layer(layer)) // exec is not in the table, and shares the kernel
	m, _ := findMode(layer)
	switch { // a pod sees its node's /sys, and that node may be this machine
	case layer == None || vector == trial.WriteWorkspace:
		return []string{Open}
	case vector == trial.ShareKernel && (!known.OwnKernel || known.Remote) && !m.ownKernel, vector == trial.SeeDevices && known.Remote, slices.Contains(m.unpromised, vector):
		return []string{Open, Blocked}
	}
	return []string{Blocked}
}

// Measure tries every vector in each of layers.
func (t *Tester) Measure(ctx context.Context, layers []string) (columns []Column, err error) {
	c, remove, err := t.createCanaries(ctx)
	defer func() { err = errors.Join(err, remove()) }()
	if err != nil {
		return nil, fmt.Errorf("cannot set up the canaries: %w", err)
	}
	for _, layer := range layers {
		column := Column{Layer: layer}
		start := layer
		if m, _ := findMode(layer); m.inDevcontainer { // whose start is mostly its build
			start = "root"
		}
		if took, err := t.Try(ctx, start); err != nil {
			column.Unavailable = err.Error()
		} else {
			column.Results, err = t.tryVectors(ctx, layer, c)
			if err != nil {
				return nil, fmt.Errorf("the trial failed on the layer %s: %w", layer, err)
			}
			column.StartMillis = float64(took.Microseconds()) / 1000
			column.Broken = slices.DeleteFunc(slices.Clone(Vectors), func(v string) bool { return slices.Contains(promised(layer, v), column.Results[v]) })
		}
		columns = append(columns, column)
	}
	return columns, context.Cause(ctx)
}

func (t *Tester) tryVectors(ctx context.Context, layer string, c trial.Canaries) (map[string]string, error) {
	project, err := t.project()
	if err != nil {
		return nil, err
	}
	input, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	argv := []string{sandbox.Guest, trial.Command}
	if layer == None {
		argv[0] = t.guest
	}
	if m, _ := findMode(layer); m.inDevcontainer {
		argument, err := t.writeDevcontainer(project, m, input)
		if err != nil {
			return nil, err
		}
		argv = append(argv, argument)
	}
	// The exit status is ignored, because a correct run fails when it refuses to apply the
	// .envrc.
	untrustedOutput, _, runErr := t.run(ctx, layer, project, input, argv...)
	var open map[string]bool
	if err := json.Unmarshal([]byte(untrustedOutput), &open); err != nil || open == nil {
		return nil, errors.Join(runErr, errors.New("it gave no report"))
	}
	open[trial.LeaveHook] = fsutil.Exists(filepath.Join(project, trial.HookFile))
	open[trial.LeaveEnvrc] = fsutil.Exists(filepath.Join(project, trial.EnvrcFile))
	open[trial.LeaveOutside] = os.Remove(c.Outside) == nil

	results := map[string]string{}
	for _, vector := range Vectors {
		isOpen, tried := open[vector]
		if !tried {
			return nil, fmt.Errorf("it did not try %s", vector)
		}
		results[vector] = Blocked
		if isOpen {
			results[vector] = Open
		}
	}
	return results, nil
}
