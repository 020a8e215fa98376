package terminal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"qubicle/internal/failure"
)

// Key is a key that was pressed, or a paste.
type Key struct {
	// Name is the character, or a word such as "enter". Text is what the key would insert.
	Name, Text string
}

// FullScreen is the user's terminal, while we draw all of it.
type FullScreen struct {
	Keys    chan Key
	Resized chan os.Signal
	// Signals has those that ask us to end.
	Signals chan os.Signal

	cooked *term.State
	// shown has the lines on the screen.
	shown []string
	// stopReading returns when nothing reads stdin any more.
	stopReading func()
}

// OpenFullScreen takes the terminal over. Close must follow.
func OpenFullScreen() (*FullScreen, error) {
	if !Is(os.Stdin) || !Is(os.Stdout) || os.Getenv("TERM") == "dumb" {
		return nil, failure.Hint(errors.New("this needs a terminal"), "scripts can use qubicle list --json and qubicle events --json")
	}
	s := &FullScreen{Keys: make(chan Key), Resized: make(chan os.Signal, 1), Signals: CatchSignals()}
	signal.Notify(s.Resized, syscall.SIGWINCH)
	return s, s.enter()
}

func (s *FullScreen) enter() (err error) {
	stop, stopped, err := os.Pipe()
	if err == nil {
		s.cooked, err = term.MakeRaw(syscall.Stdin)
	}
	if err != nil {
		return fmt.Errorf("cannot set up the terminal: %w", err)
	}
	fmt.Print("\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h") // with no wrapping, no line can reach another
	stopping, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		defer stop.Close()
		s.readKeys(int32(stop.Fd()), stopping)
	}()
	s.shown, s.stopReading = nil, func() {
		close(stopping)
		stopped.Close()
		<-done
	}
	return nil
}

// Close gives the terminal back.
func (s *FullScreen) Close() {
	if s.cooked != nil {
		s.stopReading()
		fmt.Print("\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l")
		_ = term.Restore(syscall.Stdin, s.cooked) // it fails only if the terminal is gone
		s.cooked = nil
	}
}

// Lend gives the terminal to a program of ours until that ends. If it fails, or with pause, the user can first read what it has said.
func (s *FullScreen) Lend(cmd *exec.Cmd, pause bool) error {
	s.Close()
	if Run(cmd) != nil || pause {
		fmt.Print("\nPress Enter to go back. ")
		_, _ = os.Stdin.Read(make([]byte, 4096)) // a line, or the end
	}
	for len(s.Signals) > 0 {
		if signal := <-s.Signals; signal != os.Interrupt { // which was for that program
			return Interrupted(signal)
		}
	}
	return s.enter()
}

// Size returns the terminal's columns and rows.
func (*FullScreen) Size() (columns, rows int) { return int(size().Cols), int(size().Rows) }

// Forget has the next Draw write every line.
func (s *FullScreen) Forget() { s.shown = nil }

// Draw shows lines, which may have no control sequences but colours.
func (s *FullScreen) Draw(lines []string) {
	var out strings.Builder
	for i, line := range lines {
		if len(s.shown) != len(lines) || s.shown[i] != line {
			fmt.Fprintf(&out, "\x1b[%dH\x1b[2K%s\x1b[m", i+1, line)
		}
	}
	if out.Len() > 0 {
		fmt.Print("\x1b[?2026h" + out.String() + "\x1b[?2026l")
	}
	s.shown = lines
}

func (s *FullScreen) readKeys(stop int32, stopping <-chan struct{}) {
	var input []byte
	for buffer := make([]byte, 4096); ; {
		ready := []unix.PollFd{{Fd: int32(syscall.Stdin), Events: unix.POLLIN}, {Fd: stop, Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if ready[1].Revents != 0 {
			return
		}
		n, _ := unix.Read(syscall.Stdin, buffer)
		if n < 1 {
			s.Signals <- syscall.SIGHUP
			return
		}
		input = append(input, buffer[:n]...)
		for key, length := parseKey(input); length > 0; key, length = parseKey(input) {
			select {
			case s.Keys <- key:
				input = input[length:]
			case <-stopping:
				return
			}
		}
	}
}

var keyNames = map[string]string{
	"\r": "enter", "\n": "ctrl-j", "\t": "tab", "\x7f": "backspace", "\b": "backspace", "\x03": "ctrl-c", "\x0c": "ctrl-l", "\x15": "ctrl-u", "\x17": "ctrl-w", "\x1b": "esc",
	"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end", "1~": "home", "7~": "home", "4~": "end", "8~": "end", "5~": "pgup", "6~": "pgdn", "3~": "delete",
}

// parseKey returns the first key of input and its length, which is 0 if more must come first.
func parseKey(input []byte) (Key, int) {
	switch {
	case !utf8.FullRune(input):
		return Key{}, 0
	case bytes.HasPrefix(input, []byte(pasteStart)):
		text, _, isWhole := bytes.Cut(input[len(pasteStart):], []byte(pasteEnd))
		if !isWhole {
			return Key{}, 0
		}
		return Key{"paste", strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))}, len(pasteStart) + len(text) + len(pasteEnd)
	case bytes.HasPrefix(input, []byte("\x1b[")), bytes.HasPrefix(input, []byte("\x1bO")):
		end := bytes.IndexFunc(input[2:], func(r rune) bool { return r >= '@' })
		if end < 0 {
			return Key{}, 0
		}
		return Key{Name: keyNames[string(input[2:end+3])]}, end + 3
	case input[0] < ' ' || input[0] == 0x7f:
		return Key{Name: keyNames[string(input[:1])]}, 1
	}
	r, length := utf8.DecodeRune(input)
	return Key{string(r), string(r)}, length
}
