package ask

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/lock"
	"qubicle/qrexec-services/approve"
	"qubicle/vm-side/host/terminal"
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
		if questions := Waiting(); len(questions) > 0 {
			answer(ctx, questions[0], lines, out)
		}
		time.Sleep(poll)
	}
	return nil
}

func answer(ctx context.Context, q Question, lines <-chan string, out io.Writer) {
	fmt.Fprintf(out, "\a\n%s\n", q.Text())
	time.Sleep(prompt.MinAnswerTime)
	_ = unix.IoctlSetInt(int(os.Stdin.Fd()), unix.TCFLSH, unix.TCIFLUSH) // half a line typed ahead
	for len(lines) > 0 {                                                 // typed before the question could be read
		<-lines
	}
	fmt.Fprintf(out, "Allow %s? ", q.Choices())
	for q.IsOpen() && ctx.Err() == nil {
		select {
		case <-time.After(poll):
		case line := <-lines:
			chosen := cmp.Or(q.Chosen(line), approve.Deny)
			if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
				chosen = approve.Once
			}
			if q.Answer(chosen) {
				fmt.Fprintln(out, chosen.Label()+".")
				return
			}
		}
		_ = Waiting() // which removes the question of a process that was killed
	}
	fmt.Fprintln(out, "\nWithdrawn.")
}
