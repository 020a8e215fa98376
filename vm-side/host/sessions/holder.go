package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/claudehooks"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/layer"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/scratch"
)

// stopGrace is how long a command gets between being asked to stop and being killed.
const stopGrace = 2 * time.Second

// notifyTimeout is how long a client may take to accept a message.
const notifyTimeout = 2 * time.Second

// holder is the process that has a session's sandbox.
type holder struct {
	spec    live.SessionSpec
	profile config.Profile
	// isDefault is set if the profile is the one that applies when none is named.
	isDefault bool
	project   project.Project
	run       *store.Live
	scratch   *scratch.Folder
	sandbox   *inplace.Sandbox
	process   *launch.Process
	listener  net.Listener
	ports     *ports.Set
	// sandboxEnded is closed when no process of the sandbox is left.
	sandboxEnded chan struct{}
	end          context.CancelCauseFunc

	// running counts the commands, and idle ends the session after the last of them.
	running sync.WaitGroup
	idle    *time.Timer

	mu sync.Mutex // guards the fields below
	// clients has the commands that are running, by their client's socket.
	clients map[*os.File]*sandbox.Process
	// unsaid has the messages for the next client, and denied the destinations that were reported.
	unsaid   []string
	stoppers []net.Conn
	denied   int
	ending   bool
}

func (h *holder) start(ctx context.Context) (err error) {
	h.profile, err = plan.LoadProfile(h.spec.Profile)
	if err != nil {
		return err
	}
	usual, _ := plan.FolderProfile(h.profile.File())
	h.isDefault = usual == h.profile.Name
	h.run, err = store.Create(store.Record{
		Name: h.spec.Name, Session: true, Project: exact.String(h.project.Root), Command: []string{"exec", "--session", h.spec.Name},
		Profile: h.profile.Name, Layer: string(backend.Sandbox), Workspace: h.spec.Workspace,
	})
	if err != nil {
		return err
	}
	h.ports = ports.New(h.run.ID)
	h.ports.Serve(h.dial)
	h.scratch, err = scratch.New()
	if err == nil {
		h.sandbox, err = inplace.Prepare(ctx, inplace.Options{
			Profile: h.profile, Project: h.project, Workspace: h.spec.Workspace, Client: "session " + h.run.ID, Command: h.background(),
			Log: audit.Log{}.With("run", h.run.ID), Person: ask.Person{Say: h.say, Announce: h.announce, Run: h.run.ID, Label: "Session " + h.spec.Name, Project: h.project.Root}, OnNoNetwork: func(err error) { h.end(err) },
		})
	}
	if err != nil {
		return err
	}
	target := &h.sandbox.Target
	target.Scratch, target.Lasting = h.scratch.Path("command"), true
	if h.spec.ForClaude {
		h.sandbox.Plan.ReadOnly = append(h.sandbox.Plan.ReadOnly, claudehooks.Find(h.project.Root).Scripts()...)
		h.sandbox.Plan.Command.Files = append(h.sandbox.Plan.Command.Files, runproto.File{Path: ".claude/.qubicle"}) // where hooks write their logs
	}
	h.process, err = h.sandbox.Plan.Start(ctx, *target)
	if err != nil {
		return err
	}
	h.sandboxEnded = make(chan struct{})
	go func() {
		defer close(h.sandboxEnded)
		_, err := h.process.Wait()
		h.end(cmp.Or(err, errors.New("its sandbox has ended")))
	}()
	if h.sandbox.Layer != nil {
		h.sandbox.Layer.Follow(h.process.Process, h.fail)
	}
	limit := h.profile.Exec.Idle
	h.idle = time.AfterFunc(time.Duration(limit), func() { h.end(fmt.Errorf("it was idle for %s", limit)) })
	h.run.Isolation = h.process.Isolation
	h.listener, err = live.Listen(h.run)
	if err != nil {
		return err
	}
	return h.run.Save()
}

// background is what the changes between two commands are recorded as.
func (h *holder) background() []string { return []string{"background", "of", "session", h.spec.Name} }

// fail ends the session at once.
func (h *holder) fail(err error) {
	h.say("%v", err)
	h.process.Process.Close()
	h.end(err)
}

// step keeps the project and its layer in step, if the session has one.
func (h *holder) step(moment layer.Moment, next []string) error {
	if h.sandbox.Layer == nil {
		return nil
	}
	err := h.sandbox.Layer.Step(moment, next)
	if errors.Is(err, layer.ErrEnded) {
		h.fail(err)
	}
	return err
}

// say tells the clients of the running commands, or else the next one.
func (h *holder) say(format string, args ...any) {
	const maxUnsaid = 20
	text := fmt.Sprintf(format, args...)
	h.mu.Lock()
	defer h.mu.Unlock()
	for client := range h.clients {
		_ = client.SetWriteDeadline(time.Now().Add(notifyTimeout)) // it may have been stopped
		sandbox.Notify(client, text)
	}
	if len(h.clients) == 0 && len(h.unsaid) < maxUnsaid {
		h.unsaid = append(h.unsaid, text)
	}
}

// announce reports whether the user can be told of a question that the desktop cannot ask.
func (h *holder) announce(title string) bool {
	return ask.Notify(fmt.Sprintf("Qubicle: session %s waits for approval", h.spec.Name), title+"\nTo answer, run qubicle approve in a terminal.")
}

func (h *holder) serveClient(conn *net.UnixConn, r live.Request) {
	var answer live.Response
	var err error
	switch r.Kind {
	case live.RequestExec:
		err = h.serveCommand(conn, r.Session, r.Program)
		if err == nil {
			return
		}
	case live.RequestForward:
		answer.Address, err = h.ports.Publish(r.Forward, func(port store.Port) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.run.Published = append(h.run.Published, port)
			return h.run.Save()
		})
	case live.RequestStop:
		h.mu.Lock()
		h.stoppers = append(h.stoppers, conn)
		h.mu.Unlock()
		h.end(errors.New("it was stopped"))
		select {} // sayLastWords answers, and this process then ends
	default:
		err = h.run.SessionError()
	}
	answer.Error = live.NewError(err)
	_ = frame.Write(conn, answer) // the client may have gone
}

// dial counts as use of the session.
func (h *holder) dial(port uint16) (relay.Conn, error) {
	h.mu.Lock()
	if len(h.clients) == 0 {
		h.idle.Reset(time.Duration(h.profile.Exec.Idle))
	}
	h.mu.Unlock()
	conn, err := h.process.Dial(port)
	if err != nil {
		return nil, err
	}
	return conn.(relay.Conn), nil
}

// close ends whatever start has made.
func (h *holder) close(reason error) (err error) {
	if h.run == nil {
		return nil
	}
	h.mu.Lock()
	h.ending = true
	for _, command := range h.clients {
		command.StopWithin(stopGrace, syscall.SIGTERM)
	}
	h.mu.Unlock()
	h.ports.Close()
	if h.process != nil {
		h.running.Wait()
		h.process.Signal(syscall.SIGTERM)
		<-h.sandboxEnded
		h.process.Close()
	}
	if h.sandbox != nil {
		err = h.sandbox.Close()
	}
	if err != nil {
		h.say("the session's last changes have not reached your project: %v", err)
	}
	if reason != nil {
		err = errors.Join(err, audit.Log{}.Record("session", "run", h.run.ID, "name", h.spec.Name, "project", h.project.Root, "profile", h.profile.Name, "ended", reason.Error()))
	}
	if h.scratch != nil {
		h.scratch.Remove()
	}
	h.sayLastWords()
	return errors.Join(err, h.run.Drop())
}

// sayLastWords gives the unsaid messages to those who stop the session, or else to the desktop.
func (h *holder) sayLastWords() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, stopper := range h.stoppers {
		_ = frame.Write(stopper, live.Response{Notices: h.unsaid}) // the client may have gone
	}
	if len(h.stoppers) == 0 && len(h.unsaid) > 0 && h.listener != nil {
		ask.Notify(fmt.Sprintf("Qubicle: session %s has ended", h.spec.Name), strings.Join(h.unsaid, "\n"))
	}
}
