// Package terminal connects a hostile command to the user's standard streams.
// The command never holds the real terminal: it gets a private one, and what it
// draws there is filtered. Streams that are not terminals pass byte for byte.
package terminal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
)

// Peer is the far end of a Console. Closing one of its outputs tells the
// command that nobody reads it.
type Peer struct {
	Stdin          io.WriteCloser // nil if our stdin is relayed some other way
	Stdout, Stderr io.ReadCloser
	Resize         func(runproto.TerminalSize)
	// Escape is called when the person presses the escape keys.
	Escape func()
	// Detach, if set, is called when the person presses the detach keys.
	Detach func()
	// Answer, if set, is called when the person asks for a Dialog. Redraw must then bring the command's screen back.
	Answer func(Dialog)
	Redraw func()
	// Paste, if set, returns what the command gets for a short paste. Clipboard returns what is pasted for Ctrl-] and v.
	Paste     func(pasted string) string
	Clipboard func() string
	// AnswersQueries is set if the guest answers the command's questions to its terminal.
	AnswersQueries bool
	// NoTerminal is set if the command has none, although we do. Its lines then end
	// in a bare newline, and Ctrl-C stays a signal for us.
	NoTerminal bool
}

// Console is this process's standard streams.
type Console struct {
	// Mode is nil unless stdout is a terminal.
	Mode *runproto.Terminal

	outputs sync.WaitGroup
	// typedAhead is what the user typed while Describe was reading.
	typedAhead []byte

	// drawing is held while anything is written to the terminal, and closed is set to end a Dialog.
	drawing sync.Mutex
	closed  atomic.Bool

	mu       sync.Mutex // guards the fields below
	filters  []*Filter
	cooked   *term.State
	progress bool
	writeErr error
	// hasTitle is set once we have saved the terminal's own.
	hasTitle bool
}

// Open looks at the standard streams and changes nothing yet.
func Open() *Console {
	c := &Console{}
	if Is(os.Stdout) {
		c.Mode = &runproto.Terminal{Size: size(), Stdin: Is(os.Stdin) && foreground(), Stderr: Is(os.Stderr)}
	}
	return c
}

// Is reports whether f is a terminal.
func Is(f *os.File) bool {
	is := false
	if raw, err := f.SyscallConn(); err == nil { // f.Fd would make it blocking
		_ = raw.Control(func(fd uintptr) { is = term.IsTerminal(int(fd)) })
	}
	return is
}

// foreground reports whether reading stdin would not stop us as a background job.
func foreground() bool {
	group, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp()
}

func size() runproto.TerminalSize {
	for _, fd := range []int{syscall.Stdout, syscall.Stderr, syscall.Stdin} {
		if cols, rows, err := term.GetSize(fd); err == nil && rows > 0 && cols > 0 {
			return runproto.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return runproto.TerminalSize{Rows: 24, Cols: 80}
}

// Attach starts relaying. The caller must call Close on every path.
func (c *Console) Attach(peer Peer) error {
	c.Progress("")
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := func(Query) {}
	interactive := c.Mode != nil && c.Mode.Stdin
	if interactive {
		cooked, err := term.MakeRaw(syscall.Stdin)
		if err != nil {
			return fmt.Errorf("cannot set up the terminal: %w", err)
		}
		c.cooked = cooked
		if modes, err := unix.IoctlGetTermios(syscall.Stdin, unix.TCGETS); err == nil && peer.NoTerminal {
			modes.Oflag, modes.Lflag = modes.Oflag|unix.OPOST, modes.Lflag|unix.ISIG
			_ = unix.IoctlSetTermios(syscall.Stdin, unix.TCSETS, modes) // only the look of the output depends on it
		}
	}
	if interactive && !peer.AnswersQueries {
		answer = answerer(peer.Stdin)
	}
	if c.Mode != nil {
		resized := make(chan os.Signal, 1)
		signal.Notify(resized, syscall.SIGWINCH)
		go func() {
			for ok := true; ok; _, ok = <-resized {
				peer.Resize(size())
			}
		}()
	}
	switch {
	case interactive:
		go c.relayKeys(peer, c.typedAhead)
	case peer.Stdin != nil:
		go func() {
			if foreground() {
				_, _ = io.Copy(peer.Stdin, struct{ io.Reader }{os.Stdin}) // a command need not read it all
			}
			peer.Stdin.Close()
		}()
	}
	c.relayOutput(os.Stdout, peer.Stdout, answer)
	c.relayOutput(os.Stderr, peer.Stderr, answer)
	return nil
}

func (c *Console) relayOutput(to *os.File, from io.ReadCloser, answer func(Query)) {
	var w io.Writer = to
	if Is(to) {
		filter := NewFilter(to, answer)
		filter.Keyboard = to == os.Stdout && c.cooked != nil
		c.filters, w = append(c.filters, filter), filter
	}
	c.outputs.Go(func() {
		defer from.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, readErr := from.Read(buffer)
			if n > 0 {
				if err := c.write(w, buffer[:n]); err != nil {
					c.lostOutput(err)
					return
				}
			}
			if readErr != nil {
				return // the peer's own protocol tells a cut link from the end
			}
		}
	})
}

func (c *Console) write(to io.Writer, untrustedOutput []byte) error {
	if _, isTerminal := to.(*Filter); isTerminal {
		c.drawing.Lock()
		defer c.drawing.Unlock()
	}
	_, err := to.Write(untrustedOutput)
	return err
}

func (c *Console) lostOutput(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A reader that left and a terminal that hung up want no more.
	if !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.EIO) && !errors.Is(err, io.ErrClosedPipe) {
		c.writeErr = fmt.Errorf("the command's output was cut short: %w", err)
	}
}

// answerer replies to questions in the terminal's place, where no guest does. We do not track the
// cursor, so we say that it is where it usually is: at the start of the last line.
func answerer(stdin io.Writer) func(Query) {
	queries := make(chan Query, 16)
	go func() {
		for query := range queries {
			_, _ = io.WriteString(stdin, map[Query]string{
				CursorPosition: fmt.Sprintf("\x1b[%d;1R", size().Rows),
				Status:         "\x1b[0n",
				Attributes:     "\x1b[?62;22c",
			}[query])
		}
	}()
	return func(query Query) {
		select {
		case queries <- query:
		default: // a guest that asks and does not read must not stall its output
		}
	}
}

// Drain waits for the end of both outputs, and reports output that could not be written.
func (c *Console) Drain() error {
	c.outputs.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writeErr
}

// Close restores the terminal. Later output to it is dropped.
func (c *Console) Close() {
	c.closed.Store(true)
	c.Progress("")
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hasTitle {
		fmt.Print("\x1b]7501;state=clear\x1b\\\x1b]2;\x1b\\\x1b[23;2t") // the empty title is for a terminal that saves none
		c.hasTitle = false
	}
	for _, filter := range c.filters {
		_ = filter.Close() // fails only when the terminal is gone
	}
	if c.cooked != nil {
		_ = term.Restore(syscall.Stdin, c.cooked)
		// Keys and mouse reports meant for the guest must not reach the shell.
		_ = unix.IoctlSetInt(syscall.Stdin, unix.TCFLSH, unix.TCIFLUSH)
		c.cooked = nil
	}
}

// Say prints a message of ours on stderr, in whatever mode the terminal is.
func (c *Console) Say(format string, args ...any) {
	c.Progress("")
	var message strings.Builder
	failure.Print(&message, "qubicle", fmt.Sprintf(format, args...))
	c.mu.Lock()
	raw := c.cooked != nil && c.Mode.Stderr
	c.mu.Unlock()
	c.drawing.Lock()
	defer c.drawing.Unlock()
	if raw {
		fmt.Fprint(os.Stderr, "\r\n"+strings.ReplaceAll(message.String(), "\n", "\r\n"))
		return
	}
	fmt.Fprint(os.Stderr, message.String())
}

// Progress shows a line that the next one replaces, if stderr is a terminal.
// The empty line clears it.
func (c *Console) Progress(line string) {
	c.drawing.Lock()
	defer c.drawing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case line != "" && Is(os.Stderr):
		fmt.Fprintf(os.Stderr, "\r\x1b[Kqubicle: %s", line)
		c.progress = true
	case c.progress:
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		c.progress = false
	}
}
