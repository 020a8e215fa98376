package terminal

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"qubicle/internal/pattern"
	"qubicle/qrexec-services/runproto"
)

// queryTimeout is for a terminal that does not answer at all.
const queryTimeout = time.Second

// queries ask for the two colours, the cursor and the kitty keyboard protocol. Every
// terminal answers the last one, for its attributes, so that answer ends the wait.
const queries = "\x1b]10;?\x1b\\\x1b]11;?\x1b\\\x1b[6n\x1b[?u\x1b[c"

// Describe asks the user's terminal, once, what programs usually ask it, and enters
// the answers in Mode. The guest then answers from those, and never reaches the terminal.
func (c *Console) Describe() {
	if c.Mode == nil || !c.Mode.Stdin || os.Getenv("TERM") == "dumb" {
		return
	}
	cooked, err := term.MakeRaw(syscall.Stdin)
	if err != nil {
		return // Attach reports it
	}
	defer term.Restore(syscall.Stdin, cooked) //nolint:errcheck // it fails only if the terminal is gone
	if _, err := unix.Write(syscall.Stdin, []byte(queries)); err != nil {
		return
	}
	var input []byte
	for deadline, done := time.Now().Add(queryTimeout), false; !done; {
		buffer := make([]byte, 4096)
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(syscall.Stdin), Events: unix.POLLIN}}, max(int(time.Until(deadline).Milliseconds()), 0))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if ready < 1 || time.Now().After(deadline) {
			return
		}
		n, _ := unix.Read(syscall.Stdin, buffer)
		if n < 1 {
			return
		}
		input = append(input, buffer[:n]...)
		c.typedAhead, done = parseAnswers(input, c.Mode)
	}
}

var answerPattern = pattern.Lazy(`\x1b\](1[01]);(rgba?:[0-9A-Fa-f/]{1,24})(?:\a|\x1b\\)|\x1b\[(\d+);\d+R|\x1b\[\?[\d;]*([uc])`)

// parseAnswers enters the terminal's answers in mode. It returns the rest of input,
// which the user has typed, and whether the last answer has come.
func parseAnswers(input []byte, mode *runproto.Terminal) (typed []byte, done bool) {
	for _, answer := range answerPattern().FindAllStringSubmatch(string(input), -1) {
		switch colour, row, final := answer[1], answer[3], answer[4]; {
		case colour == "10":
			mode.Foreground = answer[2]
		case colour == "11":
			mode.Background = answer[2]
		case row != "":
			n, _ := strconv.ParseUint(row, 10, 16)
			mode.Row = uint16(n)
		case final == "u":
			mode.KittyKeyboard = true
		default:
			done = true
		}
	}
	return answerPattern().ReplaceAll(input, nil), done
}

// ForDetached returns the terminal that a detached command is to get, or nil if none
// of our standard streams is one.
func ForDetached() *runproto.Terminal {
	if !Is(os.Stdout) && !Is(os.Stderr) && !Is(os.Stdin) {
		return nil
	}
	c := &Console{Mode: &runproto.Terminal{Size: size(), Stdin: !HasInput(), Stderr: true}}
	// Asking would consume what the user has typed for their shell.
	if pending, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCINQ); err == nil && pending == 0 && Is(os.Stdin) && foreground() {
		c.Describe()
	}
	c.Mode.Row = 1
	return c.Mode
}

// HasInput reports whether stdin is a file, a pipe or a socket, as opposed to a terminal or /dev/null.
func HasInput() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

// HasEmptyInput reports whether stdin ends within a second, with nothing in it.
func HasEmptyInput() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(syscall.Stdin), Events: unix.POLLIN}}, 1000) // if interrupted, it may yet come
	pending, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCINQ)
	return ready > 0 && err == nil && pending == 0
}

// HasKeyboard reports whether a command that we start gets a terminal as its stdin.
func HasKeyboard(detached bool) bool {
	if detached {
		return !HasInput() && (Is(os.Stdout) || Is(os.Stderr) || Is(os.Stdin))
	}
	mode := Open().Mode
	return mode != nil && mode.Stdin
}
