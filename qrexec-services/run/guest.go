package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/launch"
	"qubicle/vm-side/links"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/scratch"
	"qubicle/vm-side/workspace"
)

// guest supervises one run. Off Qubes it has the user's own rights, so once the
// command has started it reads nothing in the workspace: see collect.
type guest struct {
	streams
	request
	call    qrexec.Call
	link    *mux.Session
	scratch *scratch.Folder
	telling sync.Mutex
}

// Serve is the guest's end of a run. It ends when the caller hangs up or dies,
// and takes the command and all its files with it.
func Serve(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser) error {
	if err := qrexec.Greet(conn, Service, Version); err != nil {
		return err
	}
	link, err := mux.Service(conn)
	if err != nil {
		return err
	}
	defer link.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { link.Close() })
	go func() {
		<-link.CloseChan()
		cancel()
	}()

	g := &guest{call: call, link: link}
	if err := g.each(g.accept); err != nil {
		return nil // the caller left before it asked for anything
	}
	if err := frame.Read(g.control, maxRequest, &g.request); err != nil {
		return err
	}
	go func() {
		for g.tell(event{Kind: eventAlive}) == nil {
			time.Sleep(heartbeat)
		}
	}()
	if err := g.work(ctx); err != nil {
		_ = g.tell(event{Kind: eventFailed, Message: err.Error()}) // there is nobody else to tell
	}
	<-ctx.Done() // hanging up first would discard what the caller has not read
	return nil
}

func (g *guest) accept(want byte) (*mux.Stream, error) {
	stream, err := g.link.AcceptStream()
	if err != nil {
		return nil, err
	}
	if kind, err := mux.Kind(stream); err != nil || kind != want {
		return nil, errors.New("the caller's streams are out of order")
	}
	return stream, nil
}

func (g *guest) tell(e event) error {
	g.telling.Lock()
	defer g.telling.Unlock()
	e.Message = untrusted.Clip(e.Message, maxEvent/8) // JSON may take six bytes for one
	return frame.Write(g.control, e)
}

func (g *guest) notice(message string) { _ = g.tell(event{Kind: eventNotice, Message: message}) }

func (g *guest) dial(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
	if !g.Serves {
		return links.ToQubes(g.call.Argument)(ctx, service, version)
	}
	kind := byte(streamGateway)
	if service != serviceStreams[kind] {
		kind = streamVault
	}
	stream, err := mux.Open(ctx, g.link, kind)
	if err != nil {
		return nil, err
	}
	return stream, qrexec.Greet(stream, service, version)
}

func (g *guest) work(ctx context.Context) (err error) {
	g.scratch, err = scratch.New()
	if err != nil {
		return err
	}
	defer g.scratch.Remove()
	connected := make(chan *links.Links, 1)
	go func() { connected <- links.Connect(ctx, g.dial, g.notice) }() // while the project arrives
	site, err := g.prepare(ctx)
	site.Links = <-connected
	defer site.Links.Close()
	if err != nil {
		return fmt.Errorf("cannot set up the workspace: %w", err)
	}
	process, err := g.Plan.Start(ctx, site)
	if err != nil {
		return err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, process.Close)()
	if err := g.tell(event{Kind: eventStarted, Walls: process.Walls}); err != nil {
		return err
	}
	g.relay(process)
	go g.obey(process)

	running, stop := context.WithCancel(ctx)
	var checkpoints sync.WaitGroup
	checkpoints.Go(func() { g.sendCheckpoints(running) })
	exited := event{Kind: eventExited}
	exited.Status, err = process.Wait()
	if err != nil {
		exited.Message = err.Error()
	}
	exited.Denied = site.Links.Denied()
	site.Links.Close()
	stop()
	checkpoints.Wait()
	if err := g.tell(exited); err != nil {
		return err
	}
	return g.collect(ctx, streamResult)
}

func (g *guest) prepare(ctx context.Context) (launch.Site, error) {
	dir := g.scratch.Path
	site := launch.Site{
		Mounts:  []sandbox.Mount{{Kind: sandbox.Writable, Source: dir("workspace"), Target: Workspace}},
		Dir:     path.Join(Workspace, string(g.Subfolder)),
		Scratch: dir("command"),
	}
	if err := os.Mkdir(dir("collect"), 0o700); err != nil {
		return site, err
	}
	if err := workspace.Checkout(ctx, g.Manifest, g.parcel, dir("store"), dir("workspace")); err != nil {
		return site, err
	}
	// The user may stand in a folder that holds no file.
	root, err := os.OpenRoot(dir("workspace"))
	if err != nil {
		return site, err
	}
	defer root.Close()
	return site, root.MkdirAll(filepath.Clean(string(g.Subfolder)), 0o777)
}

func (g *guest) relay(process *launch.Process) {
	go func() {
		_, _ = io.Copy(process.Stdin, g.stdin) // a command need not read it all
		process.Stdin.Close()
		_ = g.stdin.Reset()
	}()
	for stream, output := range map[*mux.Stream]io.ReadCloser{g.stdout: process.Stdout, g.stderr: process.Stderr} {
		go func() {
			// If the caller has stopped reading, closing tells the command so.
			defer output.Close()
			_, _ = io.Copy(stream, output)
			_ = stream.CloseWrite()
		}()
	}
}

func (g *guest) obey(process *launch.Process) {
	for {
		var o order
		if frame.Read(g.control, maxEvent, &o) != nil {
			return
		}
		if o.Resize != nil {
			process.Resize(*o.Resize)
		}
		if o.Stop != 0 {
			process.Stop(o.Stop)
		}
	}
}

func (g *guest) sendCheckpoints(ctx context.Context) {
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(g.Checkpoint):
		}
		// One failure is no news: the command may have been cutting a file short.
		err := g.collect(ctx, streamCheckpoint)
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		failures++
		if failures == 2 {
			g.notice("checkpoints are failing: " + err.Error())
		}
	}
}
