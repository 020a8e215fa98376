package live

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"sync"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// holder is the process that has the call to a run's guest.
type holder struct {
	spec    Spec
	runner  runner.Runner
	console *console
	// id and label are set when the run has been created.
	id, label string

	listener net.Listener
	stop     sync.Once
	ports    *ports
}

// Hold makes the run that its first client, on descriptor 3, describes.
func Hold() error {
	file := os.NewFile(3, "client")
	conn, err := net.FileConn(file)
	file.Close()
	if err != nil {
		return err
	}
	h := &holder{}
	if err := frame.Read(conn, runproto.MaxRequest, &h.spec); err != nil {
		return err
	}
	signals := terminal.CatchSignals()
	h.console = newConsole(conn, h.spec, signals)
	h.runner = runner.Runner{
		Argv: h.spec.Argv, Name: h.spec.Name, Member: h.spec.Member, Clean: h.spec.Clean, NoSandbox: h.spec.NoSandbox, Resume: h.spec.Resume, Workspace: h.spec.Workspace,
		Terminal: h.spec.Terminal, Console: h.console, Signals: signals,
		Announce: h.announce, OnCreated: h.created, OnRunning: h.running, KeepEmpty: h.console.isDetached,
	}
	h.console.exit(h.run())
	return nil
}

// run returns an error that carries the exit status.
func (h *holder) run() error {
	r := &h.runner
	ctx, release := terminal.UntilSignal(r.Signals)
	err := h.configure(ctx)
	if err == nil {
		err = r.Prepare(ctx)
	}
	release()
	if err != nil {
		return err
	}
	defer r.Close()
	for _, forward := range h.spec.Publish {
		go h.ports.serve(forward)
	}
	go serveClients(h.listener, h.serveClient)
	run, ended := r.Run(ctx)
	h.listener.Close()
	h.ports.close()
	if run == nil {
		return ended
	}
	if ended != nil {
		h.console.Say("%v", ended)
	}
	summary, err := h.conclude(run, ended)
	if h.console.isUnattended() {
		ask.Notify(fmt.Sprintf("Qubicle: run %s has ended", h.label), summary)
	}
	if err != nil {
		return err
	}
	return failure.WithStatus(failure.Status(ended, failure.Internal), nil)
}

func (h *holder) configure(ctx context.Context) (err error) {
	r := &h.runner
	r.Project, err = project.Find(ctx, ".")
	if err == nil && h.spec.From != "" {
		r.From, err = store.Find(h.spec.From)
	}
	if err != nil {
		return err
	}
	if r.From != nil && string(r.From.Project) != r.Project.Root {
		return failure.Hint(fmt.Errorf("run %s belongs to another project", r.From.ID), "change to %s", r.From.Project)
	}
	if r.Resume { // agents look for their conversations by folder
		r.Project.Subfolder = cmp.Or(string(r.From.Subfolder), r.Project.Subfolder)
	}
	return r.Configure(h.spec.Choices)
}

// created makes the run's output and sockets. They are served once there is a guest.
func (h *holder) created(run *store.Run) error {
	h.id, h.label = run.ID, run.Label()
	h.ports = newPorts(h.id, func(port uint16) (relay.Conn, error) { return h.runner.Dial(port) })
	output, err := run.CreateOutput()
	if err == nil {
		h.listener, err = store.AtSocket(run, net.Listen)
	}
	if err != nil {
		return fmt.Errorf("cannot store the run: %w", err)
	}
	h.listener.(*net.UnixListener).SetUnlinkOnClose(false) // the end of the run removes it
	h.console.setRun(h.label, output)
	for _, forward := range h.spec.Publish {
		port, _, err := h.ports.listen(forward)
		if err != nil {
			return err
		}
		run.Published = append(run.Published, port)
		h.console.Say("%s", DescribePort(port))
	}
	return nil
}

func (h *holder) running() {
	if h.spec.Detach {
		h.console.release(h.id)
	}
}

// conclude reviews the work, applies it if that was asked for, and returns one line about it.
func (h *holder) conclude(run *store.Run, ended error) (summary string, err error) {
	ctx, release := terminal.UntilSignal(h.runner.Signals)
	defer release()
	changed, err := report.Summarize(ctx, run, h.spec.Apply && ended == nil, h.console.Say)
	switch {
	case err != nil:
	case h.spec.Apply && changed && ended == nil:
		err = report.Apply(ctx, run, "", apply.Options{Caution: apply.RefuseNoted}, h.console.Say)
	case h.spec.Apply && changed:
		h.console.Say("nothing was applied, because the command did not succeed")
	}
	listing := report.ListingOf(run)
	return listing.Status() + "; " + listing.Summary(), err
}

// announce reports whether the user can be told of a question that the desktop cannot ask.
func (h *holder) announce(title string) bool {
	return h.console.hasTerminal() || h.console.isUnattended() &&
		ask.Notify(fmt.Sprintf("Qubicle: run %s waits for approval", h.label), title+"\nTo answer, run qubicle approve in a terminal.")
}
