// Package sessions keeps a sandbox of qubicle exec for many commands, in a process of its own.
package sessions

import (
	"context"
	"errors"
	"os"

	"qubicle/internal/frame"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
)

// Command is the argument that makes this program call Main.
const Command = "_session"

// Main starts the session that its first client describes, in the current folder. It tells
// that client when the session can be reached.
func Main() error {
	h := &holder{clients: map[*os.File]*sandbox.Process{}}
	starter, err := live.FirstClient(&h.spec)
	if err != nil {
		return err
	}
	ctx, release := terminal.UntilSignal(terminal.CatchSignals())
	defer release()
	ctx, h.end = context.WithCancelCause(ctx)
	h.project, err = project.Find(context.WithoutCancel(ctx), ".")
	if err == nil {
		os.Setenv("PATH", inplace.SearchPath(h.project, h.spec.Workspace))
		err = errors.Join(h.start(context.WithoutCancel(ctx)), os.Chdir("/"))
	}
	_ = frame.Write(starter, live.Response{Error: live.NewError(err)}) // the session may serve others
	starter.Close()
	if err == nil {
		go live.Serve(h.listener, h.serveClient)
		<-ctx.Done()
	}
	return h.close(context.Cause(ctx))
}
