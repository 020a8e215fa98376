package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/packets"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/builder"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/sandbox/launch"
)

// loadImage also gives the plan the name under which the image is kept.
func (s *supervisor) loadImage(ctx context.Context, op runproto.Operation, r *replier) error {
	engine, filter := container.EngineOf(s.Plan), container.Filter{MountPoints: launch.Plan(s.Plan).MountPoints(string(s.Root)), Limits: s.Limits}
	name := filter.Name(op.Image)
	names := []*exact.String{&s.Plan.Image}
	for i := range s.Plan.Sidecars {
		names = append(names, &s.Plan.Sidecars[i].Image)
	}
	for _, image := range names {
		if string(*image) == op.Image {
			*image = exact.String(name)
		}
	}
	if !op.Force && engine.Has(ctx, name) {
		return nil
	}
	if err := r.reply(runproto.Reply{}); err != nil {
		return err
	}
	r.replied = false // finish sends the second reply
	return engine.Load(ctx, op.Image, filter, r)
}

// buildImage runs the builder as root in a container of its own, which has this machine's system,
// the inputs and the gateway. It has none of the profile's variables and files.
func (s *supervisor) buildImage(ctx context.Context, op runproto.Operation, services *network.Network, r *replier) error {
	dir, err := s.receiveInputs(ctx, worktree.Preparation{}, op, r)
	if err != nil {
		return err
	}
	recipe, err := json.Marshal(op.Recipe)
	if err != nil || op.Recipe == nil {
		return errors.New("a build came with no recipe")
	}
	plan := launch.Plan{
		Container: true, NoSandbox: true, NoToolchains: true, Secrets: s.Plan.Secrets, Search: s.Plan.Search, Resources: s.Plan.Resources,
		Command: runproto.Command{
			Argv: exact.List{sandbox.Guest, builder.Command}, Env: exact.List{"PATH=" + sandbox.DefaultPath}, Files: []runproto.File{{Path: builder.RecipeFile, Content: recipe}},
		},
	}
	target := launch.Target{
		Mounts:  []sandbox.Mount{{Kind: sandbox.ReadOnly, Source: filepath.Join(dir, worktree.WorkspaceDir), Target: runproto.Workspace}},
		Project: runproto.Workspace, Dir: runproto.Workspace, Scratch: filepath.Dir(filepath.Join(dir, worktree.HomeDir)), Services: services,
	}
	if len(op.Recipe.Local) > 0 {
		archive := filepath.Join(dir, "local.tar")
		if err := container.EngineOf(s.Plan).Save(ctx, op.Recipe.Local, archive); err != nil {
			return err
		}
		if err := os.Chmod(archive, 0o644); err != nil {
			return err
		}
		target.Mounts = append(target.Mounts, sandbox.Mount{Kind: sandbox.ReadOnly, Source: archive, Target: builder.LocalImages})
	}
	p, err := plan.Start(ctx, target)
	if err != nil {
		return err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, p.Close)()
	p.Stdin.Close()
	if err := r.reply(runproto.Reply{}); err != nil {
		return err
	}
	return relayBuild(p, &packets.Conn{ReadWriteCloser: r.Stream}, services)
}

// relayBuild sends the builder's messages, and then the archive that it writes to stdout. The
// archive is cut off unless the builder goes on to succeed.
func relayBuild(p *launch.Process, conn *packets.Conn, services *network.Network) error {
	defer p.Stdout.Close()
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		_, _ = io.Copy(conn.Writer(runproto.PacketStderr), p.Stderr) // sending the Exit reports a cut link
	}()
	archive := &lazyWriter{open: func() (io.Writer, error) {
		p.Stderr.End()
		<-relayed
		return conn.ReadWriteCloser, conn.SendJSON(runproto.PacketExit, runproto.Exit{})
	}}
	if _, err := io.Copy(archive, p.Stdout); err != nil {
		return err
	}
	status, err := p.Wait()
	if archive.w != nil && status != 0 {
		return errors.New("the builder failed while it wrote the image")
	} else if archive.w != nil {
		return err
	}
	<-relayed
	exit := newExit(max(status, 1), err)
	exit.Denied = services.Denied()
	return conn.SendJSON(runproto.PacketExit, exit)
}
