package terminal

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"qubicle/internal/untrusted"
)

// Dialog is a screen of our own in the command's terminal. The command cannot imitate it: it sees neither the
// keys that open it nor those that are pressed there, and its output waits meanwhile.
type Dialog struct {
	console *Console
	typed   <-chan []byte
}

// plainModes undoes all that the command could have switched to hide or bend our text, or to type for the person.
const plainModes = "\x1b[?2026l\x1b[r\x1b[m\x1b(B\x1b[4l\x1b[?7h\x1b[?1000l\x1b[?1002l\x1b[?1003l"

func (c *Console) openDialog(peer Peer, typed <-chan []byte) {
	c.drawing.Lock()
	defer c.drawing.Unlock()
	if c.closed.Load() {
		return
	}
	needsRedraw := c.screen().changesModes()
	if !needsRedraw || !c.screen().isOnAlternate() {
		fmt.Print("\x1b[?1049h")
	}
	peer.Answer(Dialog{c, typed})
	fmt.Print("\x1b[?1049l")
	if needsRedraw {
		peer.Redraw()
	}
}

// screen returns the filter of stdout, or nil if that is no terminal.
func (c *Console) screen() *Filter {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Mode == nil || len(c.filters) == 0 {
		return nil
	}
	return c.filters[0]
}

// Ask shows text, and returns the small letter of the key that is pressed. It returns "" for any other key, or once
// isOpen reports false. It ignores keys for the time in which they could have been meant for the command.
func (d Dialog) Ask(text string, ignoreFor time.Duration, isOpen func() bool) string {
	fmt.Print(plainModes + "\x1b[H\x1b[2J" + strings.ReplaceAll(text, "\n", "\r\n"))
	for shown := time.Now(); isOpen() && !d.console.closed.Load(); {
		select {
		case <-time.After(100 * time.Millisecond):
		case input, open := <-d.typed:
			if !open {
				return ""
			} else if len(input) == 0 || time.Since(shown) < ignoreFor {
				continue
			}
			if len(input) == 1 {
				input = bytes.ToLower(input)
			}
			if key, length := nextKey(input); key >= 'a' && (length == len(input) || length > 1) {
				return string(key)
			} else if key != keyNeutral && (length == len(input) && length == 1 || strings.HasSuffix(string(input), "u")) { // and no report of the mouse or the focus
				return ""
			}
		}
	}
	return ""
}

// SayBetweenLines is Say for a command that prints lines. For an agent, or a program that has the whole screen, it only rings the bell.
func (c *Console) SayBetweenLines(text string, isAgent bool) {
	if c.screen().isDrawing() || isAgent && c.screen() != nil {
		_ = c.write(c.screen(), []byte("\a")) // it fails only when the terminal is gone
	} else {
		c.Say("%s", text)
	}
}

// SetState gives the terminal a title, and a report of the program status protocol, by which tmux and other managers see a run.
func (c *Console) SetState(title, report string) {
	if c.screen() == nil || os.Getenv("TERM") == "dumb" {
		return
	}
	c.drawing.Lock()
	defer c.drawing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return
	} else if !c.hasTitle {
		fmt.Print("\x1b[22;2t")
		c.hasTitle = true
	}
	fmt.Printf("\x1b]2;%s\x1b\\\x1b]7501;%s:app=qubicle\x1b\\", untrusted.Line(title), report)
}

func (f *Filter) isOnAlternate() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.keyboard.onAlternate
}

// isDrawing reports whether the command does more than print lines. It takes nil.
func (f *Filter) isDrawing() bool {
	if f == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.movedUp || f.keyboard.onAlternate
}

// changesModes reports whether the command has set anything that a Dialog does not restore.
func (f *Filter) changesModes() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.keyboard.onAlternate || slices.ContainsFunc([]string{"margins", "insert", "?7", "?1000", "?1002", "?1003"}, func(name string) bool { return f.undo[name] != "" })
}

// asPaste marks text as a paste, if the command has asked for that. It takes nil.
func (f *Filter) asPaste(text string) string {
	if f == nil {
		return text
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.undo["?2004"] == "" {
		return text
	}
	return pasteStart + text + pasteEnd
}
