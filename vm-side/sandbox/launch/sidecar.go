package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
)

const (
	// readyTimeout leaves a database time to create its files on an emulated machine.
	readyTimeout  = 5 * time.Minute
	readyInterval = 100 * time.Millisecond
	// listenTimeout is for a sidecar with no readiness command. It may never use its image's ports.
	listenTimeout = 30 * time.Second
)

var errCompleted = errors.New("it has completed")

func (p Plan) sidecarNames() (names []string) {
	for _, s := range p.Sidecars {
		names = append(names, s.Name)
	}
	if p.Devcontainer != nil && len(names) > 0 {
		names = append(names, p.Devcontainer.Hosts...)
	}
	return names
}

// startSidecars returns when all are ready. main must not have been resumed, and its Close ends them.
func (p Plan) startSidecars(ctx context.Context, main *Process, target Target) error {
	for _, s := range p.Sidecars {
		if err := p.startSidecar(ctx, s, main, target); err != nil {
			return fmt.Errorf("the sidecar %s did not start: %w", s.Name, err)
		}
	}
	return nil
}

func (p Plan) startSidecar(ctx context.Context, s runproto.Sidecar, main *Process, target Target) error {
	image, err := p.engine().Find(ctx, string(s.Image))
	if err != nil {
		return err
	}
	image.Config.Account = nil
	job := sidecarJob(s, image.Config)
	if len(job.Argv) == 0 {
		return failure.Hint(errors.New("its image has no command"), "give it a command")
	}
	job.Network, job.PidsLimited = main.Network, p.Resources.Pids > 0
	spec := container.Spec{Engine: p.engine(), Image: image, Root: true, Hosts: p.sidecarNames(), Scratch: target.Scratch + "/sidecar-" + s.Name}
	sidecar, cleanUp, err := spec.Start(ctx, job)
	if err != nil {
		return err
	}
	ctx, ended := context.WithCancelCause(ctx)
	main.sidecars = append(main.sidecars, func() {
		ended(nil)
		sidecar.Close()
		cleanUp()
	})
	if err := main.group.Add(sidecar.Init); err != nil {
		return err
	}
	sidecar.Resume()
	go func() {
		var untrustedOutput process.Tail
		status, err := sidecar.Collect(&untrustedOutput)
		if s.Completes && status == 0 && err == nil {
			ended(errCompleted)
		}
		ended(cmp.Or(err, fmt.Errorf("it exited with status %d\n%s", status, &untrustedOutput)))
	}()
	if s.Completes {
		<-ctx.Done()
		if errors.Is(context.Cause(ctx), errCompleted) {
			return nil
		}
		return context.Cause(ctx)
	}
	if err := awaitReady(ctx, sidecar, s.Ready, image.Config); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() {
		if reason := context.Cause(ctx); !errors.Is(reason, context.Canceled) && target.Say != nil {
			target.Say(fmt.Sprintf("the sidecar %s has ended: %v", s.Name, reason))
		}
	})
	return nil
}

// sidecarJob combines the settings with the image's, as Docker does.
func sidecarJob(s runproto.Sidecar, image runproto.ImageConfig) sandbox.Job {
	if s.Entrypoint != nil {
		image.Entrypoint, image.Cmd = s.Entrypoint, nil
	}
	if len(s.Command) > 0 {
		image.Cmd = s.Command
	}
	return sandbox.Job{
		Argv: slices.Concat(image.Entrypoint, image.Cmd), Env: slices.Concat([]string{"HOME="}, image.Env, s.Env), Dir: exact.String(cmp.Or(s.Dir, image.Dir, "/")),
		Root: &sandbox.Root{User: cmp.Or(s.User, image.User, "0")}, Confinement: &sandbox.Confinement{Root: true}, JoinsNetwork: true,
	}
}

// awaitReady runs the readiness command until it succeeds. Without one, it waits for one of the image's ports.
func awaitReady(ctx context.Context, sidecar *sandbox.Process, ready []string, image runproto.ImageConfig) error {
	timeout, try := readyTimeout, func(ctx context.Context) error {
		check, err := sidecar.Start(sandbox.Program{Argv: ready})
		if err != nil {
			return err
		}
		return check.Communicate(ctx, ready[0], nil, io.Discard)
	}
	if len(ready) == 0 {
		timeout, try = listenTimeout, func(context.Context) error { return dialAny(sidecar, image) }
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		err := try(limited)
		if err == nil || failure.Status(err, 0) == failure.NotFound {
			return err
		}
		select {
		case <-time.After(readyInterval):
			continue
		case <-limited.Done():
		}
		if ctx.Err() != nil || len(ready) == 0 {
			return context.Cause(ctx)
		}
		return failure.Hint(fmt.Errorf("%s has not succeeded within %s: %w", untrusted.Shell(ready...), timeout, err), "check that command")
	}
}

func dialAny(sidecar *sandbox.Process, image runproto.ImageConfig) (err error) {
	for name := range maps.Keys(image.Ports) {
		if port, notTCP := strconv.ParseUint(strings.TrimSuffix(name, "/tcp"), 10, 16); notTCP == nil {
			conn, dialErr := sidecar.Dial(uint16(port))
			if dialErr == nil {
				return conn.Close()
			}
			err = dialErr
		}
	}
	return err
}
