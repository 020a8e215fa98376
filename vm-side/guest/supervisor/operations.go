package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/relay"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/packets"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/screen"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// serveOperations serves the streams that the caller opens, until the call ends.
// Only the kept state and copies of files can be asked for once running has ended.
func (s *supervisor) serveOperations(ctx, running context.Context) {
	for {
		stream, err := s.link.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			var op runproto.Operation
			kind, err := mux.Kind(stream)
			if err != nil || kind != runproto.StreamOperation || frame.Read(stream, runproto.MaxRequest, &op) != nil {
				_ = stream.Reset()
				return
			}
			lifetime := running
			if op.Kind == runproto.OperationKept || op.Kind == runproto.OperationShell || op.Kind == runproto.OperationCopyOut {
				lifetime = ctx
			}
			r := &replier{Stream: stream}
			defer context.AfterFunc(lifetime, func() { _ = stream.Reset() })()
			r.finish(s.serveOperation(lifetime, op, r))
		}()
	}
}

// replier is the stream of an operation.
type replier struct {
	*mux.Stream
	replied bool
}

func (r *replier) reply(reply runproto.Reply) error {
	r.replied = true
	return frame.Write(r.Stream, reply)
}

// body returns a writer for what follows the reply. It replies at the first write.
func (r *replier) body() io.Writer {
	return &lazyWriter{open: func() (io.Writer, error) { return r.Stream, r.reply(runproto.Reply{}) }}
}

func (r *replier) finish(err error) {
	switch {
	case err != nil && r.replied:
		_ = r.Reset()
		return
	case err != nil:
		_ = r.reply(runproto.Reply{Problem: untrusted.Clip(err.Error(), runproto.MaxEvent/8)})
	case !r.replied:
		_ = r.reply(runproto.Reply{Unchanged: true})
	}
	_ = r.CloseWrite()
	_, _ = io.Copy(io.Discard, r) // closing now could discard the reply while the caller is still sending
	_ = r.Close()
}

func (s *supervisor) serveOperation(ctx context.Context, op runproto.Operation, r *replier) error {
	switch op.Kind {
	case runproto.OperationShell:
		return s.shell(op, r)
	case runproto.OperationDial:
		conn, err := s.process.Dial(op.Port)
		if err == nil {
			_ = r.reply(runproto.Reply{}) // a broken stream ends the relay too
			relay.Join(r.Stream, conn.(relay.Conn))
		}
		return err
	case runproto.OperationRedraw:
		if s.screen == nil || op.Terminal == nil {
			return errors.New("the command has no terminal")
		}
		output, offset := s.screen.Redraw(*op.Terminal)
		s.process.Resize(op.Terminal.Size)
		err := r.reply(runproto.Reply{Offset: offset})
		if err == nil {
			_, err = r.Write(output)
		}
		return err
	case runproto.OperationView:
		return s.sendViews(ctx, r)
	case runproto.OperationType:
		return s.typeMessage(ctx, op.Text)
	case runproto.OperationRound:
		return s.process.NextRound(sandbox.Round{Argv: op.Argv, Input: op.Text})
	case runproto.OperationSnapshot:
		return s.collect(ctx, r.body(), func(c *worktree.Collection) { c.Quick, c.Force = op.Quick, op.Force })
	case runproto.OperationKept:
		k, view := s.kept(sandbox.ReadOnly)
		k.Force = op.Force
		return runHelper(ctx, view, task{Save: k}, nil, r.body())
	case runproto.OperationCopyOut:
		view, _ := s.commandFolders(sandbox.ReadOnly)
		return s.runInWorkspace(ctx, view, task{CopyOut: s.resolve(op.Path)}, nil, r.body())
	case runproto.OperationCopyIn:
		view, folders := s.commandFolders(sandbox.Writable)
		return s.runInWorkspace(ctx, view, task{CopyIn: s.resolve(op.Path), Writable: folders}, r, io.Discard)
	case runproto.OperationSync:
		return s.sync(ctx, op, r)
	}
	return fmt.Errorf("the guest does not know the operation %q", op.Kind)
}

// resolve returns where a helper finds a path that the command's shell was given. It keeps a final slash.
func (s *supervisor) resolve(typed exact.String) exact.String {
	path := string(typed)
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		path = launch.Home() + path[1:]
	case !filepath.IsAbs(path):
		path = filepath.Join(s.target.Project, string(s.Subfolder)) + "/" + path
	}
	path = filepath.Clean(path)
	if fsutil.Within(path, s.target.Project) {
		path = runproto.Workspace + path[len(s.target.Project):]
	} else if dev := s.Plan.Devcontainer; dev != nil && dev.Folder != "" && fsutil.Within(path, dev.Folder) {
		path = runproto.Workspace + path[len(dev.Folder):]
	}
	if strings.HasSuffix(string(typed), "/") {
		path += "/"
	}
	return exact.String(path)
}

func (s *supervisor) sync(ctx context.Context, op runproto.Operation, r *replier) error {
	if op.Sync == nil {
		return errors.New("a sync came with no changes")
	}
	s.collecting.Lock()
	defer s.collecting.Unlock()
	if op.Sync.After != s.synced {
		return r.reply(runproto.Reply{Stale: "another sync came in between"})
	}
	c, view := s.collection(sandbox.Writable)
	view.ReadsAll = false // git must see the owners of files as the agent does
	var output bytes.Buffer
	var reply runproto.Reply
	// Stopping half-way would leave files that belong to neither base.
	if err := s.runInWorkspace(context.WithoutCancel(ctx), view, task{Collect: c, Sync: op.Sync}, r, &output); err != nil {
		return err
	}
	if err := frame.Read(&output, runproto.MaxEvent, &reply); err != nil {
		return err
	}
	if users := op.Sync.Users; reply.Stale == "" {
		s.synced, s.sent.Tree, s.sent.Shared, s.sent.Shallow, s.sent.Submodules = op.Sync.Number, users.Tree, users.Shared, users.Shallow, users.Submodules
	}
	return r.reply(reply)
}

// shell runs another program in the command's sandbox.
func (s *supervisor) shell(op runproto.Operation, r *replier) error {
	argv := op.Argv
	if len(argv) == 0 {
		argv = runproto.Shell
	}
	p, err := s.process.Start(sandbox.Program{Argv: argv, Terminal: op.Terminal})
	if err != nil {
		return err
	}
	outputs := map[byte]io.ReadCloser{runproto.PacketStdout: p.Stdout, runproto.PacketStderr: p.Stderr}
	hangUp := func() {
		p.Close()
		p.Stdin.Close()
		p.Stdout.Close()
		p.Stderr.Close()
	}
	defer hangUp()
	if err := r.reply(runproto.Reply{}); err != nil {
		return err
	}
	conn, model := &packets.Conn{ReadWriteCloser: r.Stream}, newScreen(op.Terminal, p)
	var relaying sync.WaitGroup
	for kind, output := range outputs {
		to := conn.Writer(kind)
		if kind == runproto.PacketStdout && model != nil {
			defer model.Close()
			to = io.MultiWriter(model, to)
		}
		relaying.Go(func() { _, _ = io.Copy(to, output) })
	}
	inputEnded := make(chan struct{})
	go func() {
		defer close(inputEnded)
		defer hangUp()
		_ = conn.ServeInput(packets.Input{
			Stdin: p.Stdin, Signal: p.Signal,
			Resize: func(size runproto.TerminalSize) { resize(p, model, size) },
			CloseOutput: func(kind byte) {
				if output, ok := outputs[kind]; ok {
					output.Close()
				}
			},
		})
	}()
	exit := newExit(p.Wait())
	p.EndOutput()
	relaying.Wait()
	err = conn.SendJSON(runproto.PacketExit, exit)
	<-inputEnded
	return err
}

func newExit(status int, err error) runproto.Exit {
	if err != nil {
		return runproto.Exit{Status: status, Problem: err.Error()}
	}
	return runproto.Exit{Status: status}
}

// newScreen returns nil for a program that has no terminal.
func newScreen(terminal *runproto.Terminal, p *sandbox.Process) *screen.Screen {
	switch {
	case terminal == nil:
		return nil
	case !terminal.Stdin: // answers must not mix with input from a pipe
		return screen.New(*terminal, io.Discard)
	}
	return screen.New(*terminal, p.Stdin)
}

func resize(p *sandbox.Process, model *screen.Screen, size runproto.TerminalSize) {
	if model != nil {
		model.Resize(size)
	}
	p.Resize(size)
}
