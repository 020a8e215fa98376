package ask

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/socket"
)

const poll = 100 * time.Millisecond

// Approve answers prompts from the terminal until its input or ctx ends.
func Approve(ctx context.Context, out io.Writer) error {
	if !terminal.Is(os.Stdin) {
		return failure.Hint(errors.New("answers come from a person, and stdin is no terminal"), "to allow without asking, add a rule to the profile")
	}
	slot, err := lock.Slot(approverSlot, 1)
	if errors.Is(err, lock.ErrTaken) {
		return errors.New("qubicle approve is already running in another terminal")
	} else if err != nil {
		return err
	}
	defer slot.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	lines := make(chan string, 1)
	go func() {
		defer stop()
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			select {
			case lines <- input.Text():
			default:
			}
		}
	}()
	fmt.Fprintln(out, "Waiting for questions. Ctrl-C ends this.")
	for ctx.Err() == nil {
		if conn, err := socket.At(socketPath(), net.Dial); err == nil {
			answer(ctx, conn, lines, out)
		} else {
			time.Sleep(poll)
		}
	}
	return nil
}

func answer(ctx context.Context, conn net.Conn, lines <-chan string, out io.Writer) {
	defer conn.Close()
	var p prompt.Prompt
	if frame.Read(conn, maxPrompt, &p) != nil {
		return
	}
	open, cancel := qrexec.UntilHangUp(ctx, conn)
	defer cancel()
	fmt.Fprintf(out, "\a\n%s\n%s\n", untrusted.Line(p.Title), untrusted.Text(p.Body))
	time.Sleep(prompt.MinAnswerTime)
	_ = unix.IoctlSetInt(int(os.Stdin.Fd()), unix.TCFLSH, unix.TCIFLUSH) // half a line typed ahead
	choices := "[o]nce or [D]eny"
	if p.Lasting {
		choices = "[o]nce, for this [r]un, or [D]eny"
	}
	for len(lines) > 0 { // typed before the question could be read
		<-lines
	}
	fmt.Fprintf(out, "Allow %s? ", choices)
	select {
	case <-open.Done():
		fmt.Fprintln(out, "\nWithdrawn.")
	case line := <-lines:
		chosen := approve.Deny
		switch strings.ToLower(strings.TrimSpace(line)) {
		case "o", "once", "y", "yes":
			chosen = approve.Once
		case "r", "run":
			if p.Lasting {
				chosen = approve.ForRun
			}
		}
		if frame.Write(conn, chosen) == nil {
			fmt.Fprintln(out, chosen.Label()+".")
		}
	}
}
