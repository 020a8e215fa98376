package runner

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/setupcache"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
)

// cachedSetup is a setup whose result is stored, and shared by the runs with the same key.
type cachedSetup struct {
	key setupcache.Key
	// result is nil until the setup has run. inputs is then what to send for it.
	result *os.File
	inputs *project.Bundle
}

// varyingVariables are kept from a cached setup, so that each terminal, and each run of a group, does not need its own result.
var varyingVariables = []string{"TERM", "COLORTERM", "NO_COLOR", indexVariable}

// findSetup looks the result of the profile's setup up, if that is cached.
func (r *Runner) findSetup(ctx context.Context) (_ *cachedSetup, err error) {
	if len(r.Profile.SetupInputs) == 0 || len(r.Profile.Setup) == 0 {
		return nil, nil
	}
	key := setupcache.Key{Project: exact.String(r.Project.Root), Subfolder: exact.String(r.Project.Subfolder), Profile: r.Profile.Name, Plan: r.plan}
	command := r.plan.Command
	key.Plan.Command = runproto.Command{Setup: command.Setup, Env: process.EnvWithout(command.Env, varyingVariables...), Files: slices.Clone(command.Files)}
	slices.SortStableFunc(key.Plan.Command.Files, func(a, b runproto.File) int { return cmp.Compare(a.Path, b.Path) })
	key.Plan.Borrowed, key.Plan.Secrets, key.Plan.Sidecars, key.Plan.Resources = nil, nil, nil, runproto.Resources{}
	key.Place, err = r.describePlace(ctx)
	if err != nil {
		return nil, err
	}
	tree, count, err := r.bundle.Select(config.Strings(r.Profile.SetupInputs))
	if err != nil {
		return nil, err
	}
	key.Inputs = tree
	setup, name := &cachedSetup{key: key, result: key.Open()}, untrusted.Shell(command.Setup...)
	if setup.result != nil {
		r.Console.Say("using the stored result of %s; qubicle drop --caches makes it run again", name)
		return setup, nil
	}
	r.Console.Say("running %s with only the files in setup_inputs (%d), to store its result", name, count)
	setup.inputs, err = project.Repack(ctx, filepath.Join(r.run.Scratch(), "setup"), r.bundle.Store, runproto.Manifest{Format: r.bundle.Format, Tree: tree})
	return setup, err
}

// describePlace identifies the programs that a setup would find, as far as the caller can tell.
func (r *Runner) describePlace(ctx context.Context) (place exact.List, err error) {
	place = exact.List{string(r.layer.Name), string(r.Profile.VM.Disk)}
	switch {
	case r.layer.OtherQubes:
		return append(place, string(r.Profile.DispVM)), nil
	case r.layer.Remote:
		return append(place, r.Profile.Kubernetes.Context, r.Profile.Kubernetes.Namespace), nil
	case r.Profile.VM.Disk != "" && r.layer.Name == backend.VM:
		return place, nil
	case runproto.IsBuilt(string(r.plan.Image)): // whose name says all
		return place, nil
	case r.plan.Image != "":
		image, err := container.EngineOf(r.plan).Find(ctx, string(r.plan.Image))
		return append(place, image.ID, image.Folder), err
	}
	for _, database := range []string{"/var/lib/dpkg/status", "/usr/lib/sysimage/rpm/rpmdb.sqlite"} {
		if info, err := os.Stat(database); err == nil && r.NoSandbox { // root's changes fit only the system that they were made to
			place = append(place, info.ModTime().UTC().String())
		}
	}
	for _, dir := range filepath.SplitList(sandbox.UserPath) { // which a version manager changes
		if filepath.IsAbs(dir) && !fsutil.Within(dir, r.Project.Root) {
			place = append(place, fsutil.Real(dir))
		}
	}
	return append(place, process.EnvWithout(sandbox.LocalEnv(), "PATH", "VIRTUAL_ENV")...), nil
}

// runSetup has the guest run the setup, and stores its result. The guest has by then been
// sent nothing of the project but the inputs, and has run only builds that the key covers, so not even a guest
// that an agent will later take over can change what is stored.
func (c *call) runSetup(ctx context.Context) error {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, failure.WithStatus(failure.Timeout, fmt.Errorf("it timed out after %s", config.Duration(c.Timeout))))
		defer cancel()
	}
	return c.produce(ctx, runproto.Operation{Kind: runproto.OperationSetup, Tree: c.Setup.key.Inputs, Env: c.Setup.key.Plan.Command.Env}, c.Setup)
}

// produce sends the inputs of a setup or a build, prints its output, and stores its result.
func (c *call) produce(ctx context.Context, op runproto.Operation, cached *cachedSetup) error {
	stream, err := c.openStream(ctx, op)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	watched := Watched{stream, c.ConnectTimeout}
	err = cached.inputs.Send(watched)
	if err == nil {
		_, err = Watched{stream, transferTimeout}.ReadReply() // the first start of an image can take minutes
	}
	if err == nil {
		err = c.relayOutput(stream, op.Kind, cached.key.Profile)
	}
	if err == nil {
		// Each entry of an archive has a header, and padding.
		limit := c.Limits.Size + 2048*int64(c.Limits.Files)
		defer time.AfterFunc(transferTimeout, func() { _ = stream.Reset() }).Stop()
		cached.result, err = cached.key.Store(watched, limit)
		if err != nil {
			err = fmt.Errorf("its result cannot be stored: %w", err)
		}
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// relayOutput prints the output of a setup or a build, and returns nil if that succeeds.
func (c *call) relayOutput(stream io.Reader, kind, profile string) error {
	const longestLine = 4 << 10
	var untrustedText []byte
	say := func(all bool) {
		for len(untrustedText) > 0 {
			part := untrustedText[:min(len(untrustedText), longestLine)]
			if end := bytes.LastIndexByte(part, '\n'); end >= 0 {
				part = part[:end+1]
			} else if !all && len(part) < longestLine {
				return
			}
			c.Console.Say("%s: %s", kind, untrusted.Text(withoutProgress(string(part))))
			untrustedText = untrustedText[len(part):]
		}
	}
	for {
		untrustedKind, untrustedData, err := runproto.ReadPacket(stream)
		var untrustedExit runproto.Exit
		switch {
		case errors.Is(err, frame.ErrMalformed):
			return violation("%v", err)
		case err != nil:
			return errLinkCut
		case untrustedKind == runproto.PacketStderr:
			untrustedText = append(untrustedText, untrustedData...)
			say(false)
		case untrustedKind == runproto.PacketExit && json.Unmarshal(untrustedData, &untrustedExit) == nil:
			say(true)
			return c.explainExit(untrustedExit, kind, profile)
		default:
			return violation("it sent a packet of kind %q", untrustedKind)
		}
	}
}

func (c *call) explainExit(untrustedExit runproto.Exit, kind, profile string) error {
	if untrustedExit.Status == 0 && untrustedExit.Problem == "" {
		return nil
	}
	name, cure := untrusted.Shell(c.Plan.Command.Setup...), "the setup sees only the files in setup_inputs, so add any that it lacks"
	if kind == runproto.OperationBuild {
		name, cure = "the build", "a build reaches only the hosts that the gateway allows, and of your own images only those in local_images"
	}
	problem := cmp.Or(untrusted.Text(untrusted.Clip(untrustedExit.Problem, 4000)), fmt.Sprintf("%s exited with status %d", name, untrustedExit.Status))
	for _, destination := range broker.CheckDenied(untrustedExit.Denied) {
		problem += "\ndenied " + broker.DescribeDenied(destination, profile)
	}
	return failure.Hint(errors.New(problem), "the command did not run; %s", cure)
}

// withoutProgress keeps what a terminal would still show of lines that a program has written over.
func withoutProgress(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = line[strings.LastIndexByte(line, '\r')+1:]
	}
	return strings.Join(lines, "\n")
}
