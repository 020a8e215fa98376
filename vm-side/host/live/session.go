package live

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/sessiongit"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
	"qubicle/vm-side/sandbox/scratch"
)

// SessionCommand is the argument that makes this program call HoldSession.
const SessionCommand = "_session"

// stopGrace is how long a command gets between being asked to stop and being killed.
const stopGrace = 2 * time.Second

// SessionSpec names a session, and what it must have been started with.
type SessionSpec struct {
	Name string
	// Profile is empty unless the user has named one.
	Profile   string
	Workspace runproto.Access
}

// sessionHolder is the process that has a session's sandbox.
type sessionHolder struct {
	spec    SessionSpec
	profile config.Profile
	// isDefault is set if the profile is the one that applies when none is named.
	isDefault bool
	project   project.Project
	run       *store.Run
	scratch   *scratch.Folder
	sandbox   *inplace.Sandbox
	process   *launch.Process
	listener  net.Listener
	ports     *ports
	keeper    keeper
	end       context.CancelCauseFunc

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

// HoldSession starts the session that its first client, on descriptor 3, describes. It tells
// that client when the session can be reached.
func HoldSession() error {
	starter := os.NewFile(3, "client")
	h := &sessionHolder{clients: map[*os.File]*sandbox.Process{}}
	if err := frame.Read(starter, runproto.MaxRequest, &h.spec); err != nil {
		return err
	}
	signals := terminal.CatchSignals()
	ctx, release := terminal.UntilSignal(signals)
	defer release()
	ctx, h.end = context.WithCancelCause(ctx)
	err := h.start(context.WithoutCancel(ctx))
	var answer response
	if err != nil {
		answer.Problem, answer.Status = err.Error(), failure.Status(err, failure.Internal)
	}
	_ = frame.Write(starter, answer) // the session may serve others
	starter.Close()
	if err == nil {
		go serveClients(h.listener, h.serveClient)
		<-ctx.Done()
	}
	return h.close(context.Cause(ctx))
}

func (h *sessionHolder) start(ctx context.Context) (err error) {
	h.project, err = project.Find(ctx, ".")
	if err == nil {
		h.profile, err = plan.LoadProfile(h.spec.Profile)
	}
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
	h.ports = newPorts(h.run.ID, h.dial)
	h.scratch, err = scratch.New()
	if err == nil {
		h.keeper.watcher, err = inplace.NewWatcher()
	}
	if err == nil {
		h.sandbox, err = inplace.Prepare(ctx, inplace.Options{
			Profile: h.profile, Project: h.project, Workspace: h.spec.Workspace, Client: "session " + h.run.ID,
			Log: audit.Log{}.With("run", h.run.ID), Person: ask.Person{Say: h.say, Announce: h.announce}, Watcher: h.keeper.watcher,
		})
	}
	if err != nil {
		return err
	}
	target := &h.sandbox.Target
	target.Scratch, target.Lasting = h.scratch.Path("command"), true
	if err := h.addGit(ctx, target); err != nil {
		return err
	}
	h.process, err = h.sandbox.Plan.Start(ctx, *target)
	if err != nil {
		return err
	}
	h.keeper.start(ctx, h)
	limit := h.profile.Exec.Idle
	h.idle = time.AfterFunc(time.Duration(limit), func() { h.end(fmt.Errorf("it was idle for %s", limit)) })
	h.run.Isolation = h.process.Isolation
	h.listener, err = store.AtSocket(h.run, net.Listen)
	if err != nil {
		return err
	}
	h.listener.(*net.UnixListener).SetUnlinkOnClose(false) // the end of the session removes it
	return errors.Join(h.run.Save(), os.Chdir("/"))
}

// addGit gives the sandbox a git folder of its own.
func (h *sessionHolder) addGit(ctx context.Context, target *launch.Target) (err error) {
	if h.project.GitDir == "" || h.spec.Workspace != runproto.ReadWrite {
		return nil
	}
	limits := runproto.Limits{Size: int64(h.profile.MaxSize), Files: int(h.profile.MaxFiles)}
	h.keeper.git, err = sessiongit.Create(ctx, h.project, h.run.Record, h.scratch.Path("git"), h.run.Scratch(), limits, h.sandbox.Network.Signs)
	if err != nil {
		return fmt.Errorf("cannot give the session a git folder of its own: %w", err)
	}
	target.Mounts = slices.DeleteFunc(target.Mounts, func(m sandbox.Mount) bool { return m.Target == h.project.GitDir })
	target.Mounts = append(target.Mounts, h.keeper.git.Mounts()...)
	return nil
}

// say tells the clients of the running commands, or else the next one.
func (h *sessionHolder) say(format string, args ...any) {
	const maxUnsaid = 20
	text := fmt.Sprintf(format, args...)
	h.mu.Lock()
	defer h.mu.Unlock()
	for client := range h.clients {
		_ = client.SetWriteDeadline(time.Now().Add(finishTimeout)) // it may have been stopped
		sandbox.Notify(client, text)
	}
	if len(h.clients) == 0 && len(h.unsaid) < maxUnsaid {
		h.unsaid = append(h.unsaid, text)
	}
}

// announce reports whether the user can be told of a question that the desktop cannot ask.
func (h *sessionHolder) announce(title string) bool {
	return ask.Notify(fmt.Sprintf("Qubicle: session %s waits for approval", h.spec.Name), title+"\nTo answer, run qubicle approve in a terminal.")
}

func (h *sessionHolder) serveClient(conn *net.UnixConn, r request) {
	var answer response
	var err error
	switch r.Kind {
	case requestExec:
		err = h.serveCommand(conn, r.Command)
		if err == nil {
			return
		}
	case requestForward:
		answer.Address, err = h.ports.forward(r.Forward, func(port store.Port) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.run.Published = append(h.run.Published, port)
			return h.run.Save()
		})
	case requestStop:
		h.mu.Lock()
		h.stoppers = append(h.stoppers, conn)
		h.mu.Unlock()
		h.end(errors.New("it was stopped"))
		select {} // sayLastWords answers, and this process then ends
	default:
		err = h.run.SessionError()
	}
	if err != nil {
		answer.Problem = err.Error()
	}
	_ = frame.Write(conn, answer) // the client may have gone
}

// dial counts as use of the session.
func (h *sessionHolder) dial(port uint16) (relay.Conn, error) {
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
func (h *sessionHolder) close(reason error) (err error) {
	if h.run == nil {
		return nil
	}
	h.mu.Lock()
	h.ending = true
	for _, command := range h.clients {
		command.StopWithin(stopGrace, syscall.SIGTERM)
	}
	h.mu.Unlock()
	h.ports.close()
	if h.process != nil {
		h.running.Wait()
		h.keeper.close()
		h.process.Signal(syscall.SIGTERM)
		<-h.keeper.sandboxEnded
		h.process.Close()
	}
	if h.sandbox != nil {
		planted, closeErr := h.sandbox.Close()
		err = errors.Join(closeErr, h.reportPlanted(planted))
	}
	if h.keeper.git != nil && h.keeper.git.KeptRun() != "" {
		h.say("run %s has the commits and stashes that did not return", h.keeper.git.KeptRun())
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

func (h *sessionHolder) reportPlanted(planted []string) error {
	if len(planted) == 0 {
		return nil
	}
	return inplace.ReportPlanted(h.say, "held paths appeared in the project while the session was running", h.project.Root, planted, "run", h.run.ID)
}

// sayLastWords gives the unsaid messages to those who stop the session, or else to the desktop.
func (h *sessionHolder) sayLastWords() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, stopper := range h.stoppers {
		_ = frame.Write(stopper, response{Notices: h.unsaid}) // the client may have gone
	}
	if len(h.stoppers) == 0 && len(h.unsaid) > 0 && h.listener != nil {
		ask.Notify(fmt.Sprintf("Qubicle: session %s has ended", h.spec.Name), strings.Join(h.unsaid, "\n"))
	}
}
