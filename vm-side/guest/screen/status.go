package screen

import (
	"io"
	"slices"
	"strings"
	"time"

	"qubicle/internal/escape"
	"qubicle/qrexec-services/runproto"
)

// quietAfter is how long the screen of a program that makes no reports must be still.
const quietAfter = 3 * time.Second

// status is what the model knows of the program's state.
type status struct {
	// reported is the program's last report, if it makes any.
	reported runproto.Activity
	// hasWorked is set if it has reported work since Activity was last called, however briefly.
	hasWorked bool
	// text is what the screen showed at the offset textAt. It was last found different at changed.
	text    string
	textAt  int64
	changed time.Time
	// written, if not nil, is closed at the next output.
	written chan struct{}
}

// noteStatus handles the program status protocol, OSC 7501.
func (s *Screen) noteStatus(p escape.Piece) {
	report, isReport := strings.CutPrefix(p.Body, "]7501;")
	if !isReport || p.Kind != escape.String {
		return
	} else if report == "?" {
		_, _ = io.WriteString(s.emulator.InputPipe(), "\x1b]7501;?\x1b\\") // the screen may have been closed
	}
	pairs := strings.Split(report, ":")
	if slices.ContainsFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, "id=") }) { // it is about one of the program's tasks
		return
	}
	for _, pair := range pairs {
		switch pair {
		case "state=working":
			s.reported, s.hasWorked = runproto.Working, true
		case "state=idle", "state=blocked", "state=done", "state=error":
			s.reported = runproto.Waiting
		case "state=clear":
			s.reported = ""
		}
	}
}

// Activity returns what the program seems to be doing. isCalling says whether a model call is in progress.
func (s *Screen) Activity(isCalling bool) runproto.Activity {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.textAt != s.offset {
		text := s.emulator.String()
		s.textAt, s.text, isCalling = s.offset, text, isCalling || text != s.text
	}
	if isCalling || s.changed.IsZero() {
		s.changed = time.Now()
	}
	switch {
	case s.hasWorked:
		s.hasWorked = false
	case s.reported != "":
		return s.reported
	case time.Since(s.changed) >= quietAfter:
		return runproto.Quiet
	}
	return runproto.Working
}

// IsBlank reports whether the program has neither shown any text nor reported its state.
func (s *Screen) IsBlank() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reported == "" && strings.TrimSpace(s.emulator.String()) == ""
}

// View returns the screen's lines, and a channel that is closed when they may have changed.
func (s *Screen) View() (_ runproto.View, written <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == nil {
		s.written = make(chan struct{})
	}
	return runproto.View{Lines: s.picture().lines}, s.written
}

func (s *Screen) wakeViewers() {
	if s.written != nil {
		close(s.written)
		s.written = nil
	}
}

// Keys returns the input that enters text without submitting it, as a paste if the program asks for those.
func (s *Screen) Keys(text string) string {
	const bracketedPaste = 2004
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = time.Now()
	if !s.modes[bracketedPaste] {
		return text
	}
	// After a last @name or backslash, Enter would complete the name or break the line.
	return "\x1b[200~" + strings.ReplaceAll(text, "\n", "\r") + " \x1b[201~"
}
