package sessions

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/layer"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/sandbox"
)

func (h *holder) checkSpec(asked *live.SessionSpec) error {
	const cure = "give the same again, choose another name, or run: qubicle stop %s"
	switch {
	case asked == nil:
	case asked.Profile != h.profile.Name && (asked.Profile != "" || !h.isDefault):
		return failure.Hint(fmt.Errorf("the session %s has --profile %s", h.spec.Name, h.profile.Name), cure, h.spec.Name)
	case asked.Workspace != h.spec.Workspace:
		return failure.Hint(fmt.Errorf("the session %s has --workspace %s", h.spec.Name, h.spec.Workspace), cure, h.spec.Name)
	}
	return nil
}

// serveCommand returns an error only if it has sent nothing.
func (h *holder) serveCommand(conn *net.UnixConn, asked *live.SessionSpec, program sandbox.Program) error {
	if err := h.checkSpec(asked); err != nil {
		return err
	}
	client, err := conn.File()
	if err != nil {
		return err
	}
	defer client.Close()
	h.mu.Lock()
	ending := h.ending
	if !ending {
		h.running.Add(1)
		h.idle.Stop()
	}
	h.mu.Unlock()
	if ending {
		return live.ErrEnded
	}
	finished := sync.OnceFunc(h.running.Done)
	defer finished()
	defer h.leave(client)
	if !fsutil.Within(string(program.Dir), h.project.Root) || h.spec.Workspace == runproto.NoAccess {
		program.Dir = exact.String(cmp.Or(h.sandbox.Target.Project, h.sandbox.Target.Dir))
	}

	if err := h.step(layer.BeforeCommand, program.Argv); errors.Is(err, layer.ErrEnded) {
		return live.ErrEnded
	} else if err != nil { // the command may be the one that puts it right
		h.say("the session is not in step with your project: %v", err)
	}
	command, err := h.process.Start(program)
	if err != nil {
		return err
	}
	defer command.Close()
	_ = frame.Write(client, live.Response{Timeout: time.Duration(h.profile.Timeout)}) // HandOver notices a client that has gone
	gone := command.HandOver(client)
	h.enter(client, command)
	ended := make(chan struct{})
	go func() {
		select {
		case <-gone:
			command.StopWithin(stopGrace, syscall.SIGHUP)
		case <-ended:
		}
	}()
	status, err := command.Wait()
	close(ended)
	if stepErr := h.step(layer.AfterCommand, h.background()); stepErr != nil && err == nil {
		status, err = cmp.Or(status, failure.Internal), fmt.Errorf("the command's changes have not reached your project: %w", stepErr)
	}
	h.sayDenied()
	h.leave(client)
	_ = client.SetWriteDeadline(time.Time{}) // it is a socket
	sandbox.Finish(client, status, err, command.Alone())
	finished()
	<-gone
	return nil
}

func (h *holder) enter(client *os.File, command *sandbox.Process) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clients[client] = command
	h.idle.Stop()
	for _, text := range h.unsaid {
		sandbox.Notify(client, text)
	}
	h.unsaid = nil
	if h.ending {
		command.StopWithin(stopGrace, syscall.SIGTERM)
	}
}

func (h *holder) leave(client *os.File) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.clients, client)
	if len(h.clients) == 0 {
		h.idle.Reset(time.Duration(h.profile.Exec.Idle))
	}
}

func (h *holder) sayDenied() {
	denied := h.sandbox.Network.Denied()
	h.mu.Lock()
	fresh := denied[min(h.denied, len(denied)):]
	h.denied += len(fresh)
	h.mu.Unlock()
	broker.SayDenied(h.say, fresh, h.profile.Name)
}
