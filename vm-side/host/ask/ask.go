// Package ask shows approval prompts on a machine that has no dom0: on the desktop, or
// through qubicle approve in another terminal. It never reads an answer from the run's own
// terminal, because the agent controls what that terminal shows.
package ask

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"

	"qubicle/dom0/desktop"
	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/socket"
)

const (
	maxPrompt = 64 << 10
	// approverSlot names the lock that qubicle approve holds while it runs.
	approverSlot = "approver"
	// maxCommandLine is the longest text, in bytes, that a notification shows in full.
	maxCommandLine = 1500
)

// Locally returns an Asker that prompts on this machine. After a refusal, further prompts
// from source are refused for a cool-down period.
func Locally(source string, person Person) asker.Asker {
	return func(ctx context.Context, q approve.Question) (approve.Answer, error) {
		p, err := prompt.Compose(qrexec.Local, q)
		if err != nil {
			return approve.Deny, err
		}
		return prompt.Ask(ctx, chooseDisplay(person), source, p)
	}
}

// chooseDisplay prefers qubicle approve if it is running, and then the desktop.
func chooseDisplay(person Person) prompt.Display {
	return func(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
		if lock.Held(lock.SlotPath(approverSlot, 0)) {
			return offer(ctx, p)
		}
		answer, err := desktop.Show(ctx, p)
		if !errors.Is(err, prompt.ErrNobody) {
			return answer, err
		}
		if !person.Announce(strings.TrimPrefix(p.Title, "Qubicle: ")) {
			return approve.Deny, failure.Hint(err, "add a rule to the profile, or keep qubicle approve running in a terminal")
		}
		person.Say("%s\n%s\nto answer, run qubicle approve in another terminal", strings.TrimPrefix(p.Title, "Qubicle: "), p.Body)
		return offer(ctx, p)
	}
}

// socketPath names the socket that carries prompts to qubicle approve.
func socketPath() string { return filepath.Join(xdg.Locks(), "prompt.sock") }

// offer waits for qubicle approve to connect, sends it p, and returns the answer.
// prompt.Ask lets only one prompt at a time call it.
func offer(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
	_ = os.Remove(socketPath()) // left by a process that was killed
	listener, err := socket.At(socketPath(), net.Listen)
	if err != nil {
		return approve.Deny, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	stop := context.AfterFunc(ctx, func() { listener.Close() })
	conn, err := listener.Accept()
	stop()
	if err := errors.Join(err, listener.Close(), os.Remove(socketPath())); conn == nil {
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
