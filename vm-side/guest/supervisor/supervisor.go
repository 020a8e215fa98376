// Package supervisor serves qubicle.Run. It unpacks the project, starts the command
// and sends its work back. The host trusts nothing that it says.
package supervisor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/guest/network"
	"qubicle/vm-side/guest/room"
	"qubicle/vm-side/guest/screen"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/scratch"
)

// supervisor serves one run.
type supervisor struct {
	runproto.Streams
	runproto.Request
	call         qrexec.Call
	link         *mux.Session
	scratch      *scratch.Folder
	room         *room.Guard
	sendingEvent sync.Mutex

	// plan, target and services describe the command. starting is set while its sandbox waits for the workspace.
	plan     launch.Plan
	target   launch.Target
	services func() *network.Network
	starting *starting

	// process and screen are set before any operation is served. A command that has
	// no terminal has no screen.
	process *launch.Process
	screen  *screen.Screen
	// borrowed has the folders of the workspace that are never returned. It is set with process.
	borrowed []string
	// layered is nil if the workspace is a copy.
	layered *layered
	// bundle reads the Bundle.
	bundle io.Reader

	// collecting lets one helper at a time use the store, and guards the next two.
	collecting sync.Mutex
	// sent is the Manifest, with the user's side as of the sync with the number synced.
	sent   runproto.Manifest
	synced int
	agent
	// resend has the caller's wish for the result to be sent again.
	resend chan struct{}
}

// Serve is the guest's end of a run. When the caller closes the call or dies,
// it ends the command and deletes all its files.
func Serve(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser) error {
	if err := greet(call, conn); err != nil {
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

	s := &supervisor{call: call, link: link, resend: make(chan struct{}, 1)}
	if err := s.Each(s.accept); err != nil {
		return nil // the caller left before it asked for anything
	}
	if err := frame.Read(s.Control, runproto.MaxRequest, &s.Request); err != nil {
		return err
	}
	s.sent = s.Manifest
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
	<-ctx.Done() // closing the call first would discard what the caller has not read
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
	if encoded, _ := json.Marshal(e); len(encoded) > runproto.MaxEvent {
		e.Usage = usage.Report{}
	}
	return frame.Write(s.Control, e)
}

func (s *supervisor) notice(message string) {
	_ = s.sendEvent(runproto.Event{Kind: runproto.EventNotice, Message: message})
}

func (s *supervisor) run(ctx context.Context) (err error) {
	if err := s.makeScratch(ctx); err != nil {
		return err
	}
	defer s.room.Close()
	defer s.scratch.Remove()
	defer func() { s.layered.release() }()
	dial := launch.DialQubes(s.call.Argument)
	if s.CallerServes {
		dial = launch.DialCaller(s.link)
	}
	s.services = sync.OnceValue(func() *network.Network {
		if s.Offline {
			return network.Offline(s.notice)
		}
		return network.Connect(ctx, dial, s.notice)
	})
	go s.services() // while the project arrives
	defer func() { s.services().Close() }()
	if err := s.serveImagesAndSetup(ctx); err != nil {
		return err
	}
	s.describeCommand(ctx)
	defer s.abandonCommand()
	err = s.prepare(ctx)
	if err == nil {
		err = s.configureRepository(s.services())
	}
	// Git and the helpers report a full disk only as text.
	if err == nil && s.room.Full() != nil || err != nil && strings.Contains(strings.ToLower(err.Error()), syscall.ENOSPC.Error()) && s.room != nil {
		err = s.room.Explain(errors.New("the project does not fit on the disposable's disk"))
	}
	if err != nil {
		return fmt.Errorf("cannot set up the workspace: %w", err)
	}
	s.process, err = s.startCommand(ctx)
	if err != nil {
		return err
	}
	defer s.process.Close()
	defer context.AfterFunc(ctx, s.process.Close)()
	if s.Plan.Resources.Disk > 0 && s.process.Isolation.Limits == "" {
		s.process.Isolation.Limits = "the file system's size"
	}
	s.process.Isolation.Qube = s.qubeName(ctx)
	if err := s.sendEvent(runproto.Event{Kind: runproto.EventStarted, Isolation: s.process.Isolation, Lifetime: s.lifetime(ctx)}); err != nil {
		return err
	}
	if err := s.supervise(ctx, s.services()); err != nil {
		return err
	}
	// The command may have filled the disk, and is done with these folders.
	s.scratch.Free("command/tmp")
	if len(s.Keep) == 0 {
		s.scratch.Free(worktree.HomeDir)
		return s.sendResult(ctx)
	}
	if err := s.sendResult(ctx); err != nil {
		return err
	}
	<-ctx.Done() // the caller will ask for the kept state
	return nil
}

// supervise serves the running command, and reports its end.
func (s *supervisor) supervise(ctx context.Context, services *network.Network) (err error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	s.screen = newScreen(s.Plan.Command.Terminal, s.process.Process)
	s.process.OnRunning = func() {
		s.began.Store(new(time.Now()))
		_ = s.sendEvent(runproto.Event{Kind: runproto.EventRunning})
	}
	s.process.OnPaused = func() { _ = s.sendEvent(runproto.Event{Kind: runproto.EventPaused}) }
	go s.reportStatus(running, services)
	go s.serveOperations(ctx, running)
	s.relayStreams()
	go s.handleControl()

	full := make(chan error, 1)
	go func() {
		err := s.room.Watch(running)
		if err != nil {
			s.process.Stop(syscall.SIGTERM)
		}
		full <- err
	}()

	exited := runproto.Event{Kind: runproto.EventExited}
	exited.Status, err = s.process.Wait()
	stop()
	err = cmp.Or(<-full, s.room.Full(), err)
	s.room.Release()
	if err != nil {
		exited.Message = err.Error()
	}
	exited.Denied, exited.Filled = services.Denied(), s.process.UntrustedFilled
	if !s.CallerServes { // which has its own count
		exited.Usage = services.Usage()
	}
	services.Close()
	return s.sendEvent(exited)
}

func (s *supervisor) relayStreams() {
	go func() {
		_, _ = io.Copy(s.process.Stdin, s.Stdin) // a command need not read it all
		s.process.Stdin.Close()
		_ = s.Stdin.Reset()
	}()
	for stream, output := range map[*mux.Stream]io.ReadCloser{s.Stdout: s.process.Stdout, s.Stderr: s.process.Stderr} {
		var to io.Writer = stream
		if stream == s.Stdout && s.screen != nil {
			to = io.MultiWriter(s.screen, stream)
		}
		go func() {
			// If the caller has stopped reading, closing tells the command so.
			defer output.Close()
			_, _ = io.Copy(to, output)
			_ = stream.CloseWrite()
		}()
	}
}

func (s *supervisor) handleControl() {
	for {
		var message runproto.ControlMessage
		if frame.Read(s.Control, runproto.MaxEvent, &message) != nil {
			return
		}
		if message.Resize != nil {
			resize(s.process.Process, s.screen, *message.Resize)
		}
		if message.Resend && len(s.resend) == 0 {
			s.resend <- struct{}{}
		}
		if message.Stop != 0 {
			s.process.Stop(message.Stop)
		}
	}
}
