// Package ask puts questions to the person where there is no dom0: on the
// desktop, or through qubicle approve in another terminal. The terminal that the
// question comes from will not do, because the agent draws on it.
package ask

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"qubicle/dom0/desktop"
	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/qrexec"
)

const (
	maxPrompt = 64 << 10
	// approverSlot is held by qubicle approve.
	approverSlot = "approver"
	// maxCommandLine is what a notification still shows whole.
	maxCommandLine = 1500
)

// Locally returns an Asker whose refusals cool source down.
func Locally(source string, say func(format string, args ...any)) asker.Asker {
	return func(ctx context.Context, q approve.Question) (approve.Answer, error) {
		p, err := prompt.Compose(qrexec.Local, q)
		if err != nil {
			return approve.Deny, err
		}
		return prompt.Ask(ctx, chooseDisplay(say), source, p)
	}
}

// chooseDisplay prefers qubicle approve if it is running, and then the desktop.
func chooseDisplay(say func(format string, args ...any)) prompt.Screen {
	return func(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
		if lock.Held(lock.SlotPath(approverSlot, 0)) {
			return offer(ctx, p)
		}
		answer, err := desktop.Show(ctx, p)
		if !errors.Is(err, prompt.ErrNobody) {
			return answer, err
		}
		tty, noTerminal := os.Open("/dev/tty")
		if noTerminal != nil {
			return approve.Deny, failure.Hint(err, "add a rule to the profile, or keep qubicle approve running in a terminal")
		}
		tty.Close()
		say("%s\n%s\nto answer, run qubicle approve in another terminal", strings.TrimPrefix(p.Title, "Qubicle: "), p.Body)
		return offer(ctx, p)
	}
}

// atSocket calls use with the address of the socket on which a prompt is
// offered. Going through a descriptor avoids the limit on its length.
func atSocket[T any](use func(network, address string) (T, error)) (T, error) {
	dir, err := os.Open(xdg.Locks())
	if err != nil {
		var none T
		return none, err
	}
	defer dir.Close()
	return use("unix", fmt.Sprintf("/proc/self/fd/%d/prompt.sock", dir.Fd()))
}

// offer waits for qubicle approve. Only the prompt whose turn it is gets here.
func offer(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
	socket := filepath.Join(xdg.Locks(), "prompt.sock")
	_ = os.Remove(socket) // left by a process that was killed
	listener, err := atSocket(net.Listen)
	if err != nil {
		return approve.Deny, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	stop := context.AfterFunc(ctx, func() { listener.Close() })
	conn, err := listener.Accept()
	stop()
	if err := errors.Join(err, listener.Close(), os.Remove(socket)); conn == nil {
		return approve.Deny, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer approve.Answer
	if frame.Write(conn, p) != nil || frame.Read(conn, maxPrompt, &answer) != nil {
		return approve.Deny, errors.New("qubicle approve ended without an answer")
	}
	return answer, nil
}

// Bypass asks to run one command outside the sandbox.
type Bypass struct {
	Argv         []string
	Program, Dir string
	Planted      bool
}

// Ask returns nil if the person allows it. A refusal cools source down.
func (q Bypass) Ask(ctx context.Context, source string, say func(format string, args ...any)) error {
	body := fmt.Sprintf("It will have all your keys, files and network.\n  program: %s\n  folder: %s\n  command: %s",
		untrusted.Name(q.Program), untrusted.Name(q.Dir), untrusted.Shell(q.Argv...))
	if q.Planted {
		body = "The agent may have written this program, or the repository that it runs in.\n" + body
	}
	if len(body) > maxCommandLine {
		return failure.Hint(errors.New("the command is too long to show in full"), "run it yourself")
	}
	_, err := prompt.Ask(ctx, chooseDisplay(say), source, prompt.Prompt{Title: "Qubicle: run a command outside the sandbox?", Body: body})
	return err
}
