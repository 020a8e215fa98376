// Package supervisor serves qubicle.Run. It unpacks the project, starts the command
// and sends its work back. The host trusts nothing that it says.
package supervisor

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
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/scratch"
)

// supervisor supervises one run. Off Qubes it has the user's own rights, so once the
// command has started it reads nothing in the workspace: see collect.
type supervisor struct {
	runproto.Streams
	runproto.Request
	call         qrexec.Call
	link         *mux.Session
	scratch      *scratch.Folder
	sendingEvent sync.Mutex
}

// Serve is the guest's end of a run. It ends when the caller hangs up or dies,
// and takes the command and all its files with it.
func Serve(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser) error {
	if err := qrexec.Greet(conn, runproto.Service, runproto.Version); err != nil {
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

	s := &supervisor{call: call, link: link}
	if err := s.Each(s.accept); err != nil {
		return nil // the caller left before it asked for anything
	}
	if err := frame.Read(s.Control, runproto.MaxRequest, &s.Request); err != nil {
		return err
	}
	// The caller waits for this before it sends the project.
	if s.sendEvent(runproto.Event{Kind: runproto.EventAlive, Features: runproto.Supported}) != nil {
		return nil
	}
	go func() {
		for range time.Tick(runproto.Heartbeat) {
			if s.sendEvent(runproto.Event{Kind: runproto.EventAlive}) != nil {
				return
			}
		}
	}()
	if err := s.run(ctx); err != nil {
		_ = s.sendEvent(runproto.Event{Kind: runproto.EventFailed, Message: err.Error()}) // there is nobody else to tell
	}
	<-ctx.Done() // hanging up first would discard what the caller has not read
	return nil
}

func (s *supervisor) accept(want byte) (*mux.Stream, error) {
	stream, err := s.link.AcceptStream()
	if err != nil {
		return nil, err
	}
	if kind, err := mux.Kind(stream); err != nil || kind != want {
		return nil, errors.New("the caller's streams are out of order")
	}
	return stream, nil
}

func (s *supervisor) sendEvent(e runproto.Event) error {
	s.sendingEvent.Lock()
	defer s.sendingEvent.Unlock()
	e.Message = untrusted.Clip(e.Message, runproto.MaxEvent/8) // JSON may take six bytes for one
	return frame.Write(s.Control, e)
}

func (s *supervisor) notice(message string) {
	_ = s.sendEvent(runproto.Event{Kind: runproto.EventNotice, Message: message})
}

func (s *supervisor) dial(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
	if !s.CallerServes {
		return launch.DialQubes(s.call.Argument)(ctx, service, version)
	}
	kind := byte(runproto.StreamGateway)
	if service != runproto.ServiceStreams[kind] {
		kind = runproto.StreamVault
	}
	stream, err := mux.Open(ctx, s.link, kind)
	if err != nil {
		return nil, err
	}
	return stream, qrexec.Greet(stream, service, version)
}

func (s *supervisor) run(ctx context.Context) (err error) {
	s.scratch, err = scratch.New()
	if err != nil {
		return err
	}
	defer s.scratch.Remove()
	connected := make(chan launch.Services, 1)
	go func() { connected <- network.Connect(ctx, s.dial, s.notice) }() // while the project arrives
	target, err := s.prepare(ctx)
	target.Services = <-connected
	defer target.Services.Close()
	if err != nil {
		return fmt.Errorf("cannot set up the workspace: %w", err)
	}
	process, err := launch.Plan(s.Plan).Start(ctx, target)
	if err != nil {
		return err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, process.Close)()
	if err := s.sendEvent(runproto.Event{Kind: runproto.EventStarted, Isolation: process.Isolation}); err != nil {
		return err
	}
	s.relay(process)
	go s.handleControl(process)

	running, stop := context.WithCancel(ctx)
	var checkpoints sync.WaitGroup
	checkpoints.Go(func() { s.sendCheckpoints(running) })
	exited := runproto.Event{Kind: runproto.EventExited}
	exited.Status, err = process.Wait()
	if err != nil {
		exited.Message = err.Error()
	}
	exited.Denied = target.Services.Denied()
	target.Services.Close()
	stop()
	checkpoints.Wait()
	if err := s.sendEvent(exited); err != nil {
		return err
	}
	return s.collect(ctx, runproto.StreamResult)
}

func (s *supervisor) prepare(ctx context.Context) (launch.Target, error) {
	dir := s.scratch.Path
	target := launch.Target{
		Mounts:  []sandbox.Mount{{Kind: sandbox.Writable, Source: dir("workspace"), Target: runproto.Workspace}},
		Dir:     path.Join(runproto.Workspace, string(s.Subfolder)),
		Scratch: dir("command"),
	}
	if err := os.Mkdir(dir("collect"), 0o700); err != nil {
		return target, err
	}
	if err := worktree.Checkout(ctx, s.Manifest, s.Bundle, dir("store"), dir("workspace")); err != nil {
		return target, err
	}
	// The user may stand in a folder that holds no file.
	root, err := os.OpenRoot(dir("workspace"))
	if err != nil {
		return target, err
	}
	defer root.Close()
	return target, root.MkdirAll(filepath.Clean(string(s.Subfolder)), 0o777)
}

func (s *supervisor) relay(process *launch.Process) {
	go func() {
		_, _ = io.Copy(process.Stdin, s.Stdin) // a command need not read it all
		process.Stdin.Close()
		_ = s.Stdin.Reset()
	}()
	for stream, output := range map[*mux.Stream]io.ReadCloser{s.Stdout: process.Stdout, s.Stderr: process.Stderr} {
		go func() {
			// If the caller has stopped reading, closing tells the command so.
			defer output.Close()
			_, _ = io.Copy(stream, output)
			_ = stream.CloseWrite()
		}()
	}
}

func (s *supervisor) handleControl(process *launch.Process) {
	for {
		var o runproto.ControlMessage
		if frame.Read(s.Control, runproto.MaxEvent, &o) != nil {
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

func (s *supervisor) sendCheckpoints(ctx context.Context) {
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.Checkpoint):
		}
		// One failure is no news: the command may have been cutting a file short.
		err := s.collect(ctx, runproto.StreamCheckpoint)
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		failures++
		if failures == 2 {
			s.notice("checkpoints are failing: " + err.Error())
		}
	}
}
