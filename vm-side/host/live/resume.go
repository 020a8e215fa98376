package live

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"

	"qubicle/internal/config"
	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/host/store"
)

// Caller says what the process that resumes a run can give its command.
type Caller struct {
	// HasKeyboard is set if the command will read a terminal, and HasInput if it will read a file or a pipe.
	HasKeyboard, HasInput bool
	// Message, if set, is for the agent.
	Message string
}

// spareTerminal is for an interactive agent that is resumed by a process with no terminal.
var spareTerminal = runproto.Terminal{Size: runproto.TerminalSize{Rows: 40, Cols: 120}, Stdin: true, Stderr: true, Row: 1}

// ResumeFrom completes the Spec for a run that resumes from, in that run's project. If that leaves
// Input empty, the caller's Message is still to be sent.
func (s *Spec) ResumeFrom(from *store.Run, caller Caller) (err error) {
	s.From, s.Resume, s.Dir = from.ID, true, string(from.Project)
	if from.IsStranded() { // the current folder may be another checkout
		s.Dir = ""
	}
	if from.Selected != 0 {
		s.From += fmt.Sprintf("@%d", from.Selected)
	}
	if s.Name == "" && from.State != store.Running {
		s.Name = from.Name
	}
	if strings.HasPrefix(s.Image, ".") {
		s.Image, err = filepath.Abs(s.Image)
	}
	switch {
	case err != nil || len(s.Argv) > 0:
		return err
	case from.Layer == store.ImportLayer || len(from.Command) == 0:
		return failure.Hint(fmt.Errorf("run %s was imported, and has no command to start again", from.Label()), "qubicle resume %s -- CMD", from.Label())
	}
	return s.chooseCommand(from, caller)
}

func (s *Spec) chooseCommand(from *store.Run, caller Caller) error {
	c, err := plan.LoadConfig()
	if err != nil {
		return err
	}
	agent, err := presets.Find(c, cmp.Or(s.Agent, from.Agent), from.Command)
	if err != nil {
		return err
	}
	if from.ForEditor && (from.Resume == nil || from.KeptFile() == "") {
		return failure.Hint(fmt.Errorf("the command of run %s talks only to an editor", from.Label()), "qubicle resume %s -- CMD", from.Label())
	}
	wasHeadless, continues := from.NoKeyboard || agent.IsHeadless(), from.Resume != nil && from.KeptFile() != ""
	isHeadless := caller.HasInput || wasHeadless && (caller.Message != "" || !caller.HasKeyboard)
	s.Argv = from.Command
	switch again := agent.HeadlessCommand(); {
	case caller.Message != "" && !continues && agent.Name != "" && len(from.Keep) > 0:
		return failure.Hint(fmt.Errorf("run %s has saved no conversation that a message could continue", from.Label()), "qubicle resume %s -- CMD starts a new one on its files", from.Label())
	case isHeadless && again != nil && (continues || len(from.Keep) == 0) && (caller.Message != "" || caller.HasInput):
		s.Argv = again
	case isHeadless && again != nil && continues:
		return failure.Hint(fmt.Errorf("run %s was headless, so its agent needs a message or a terminal to go on", from.Label()),
			"qubicle send %s TEXT gives it a message, and qubicle resume at a terminal opens its conversation", from.Label())
	case continues:
		s.Argv = from.Resume
	}
	if isHeadless {
		s.Input = caller.Message
	} else if s.Detach && !caller.HasKeyboard && (continues || caller.Message != "") {
		s.Terminal = &spareTerminal
	}
	return nil
}

// CleanMessage returns a message as text that no terminal takes for keys.
func CleanMessage(typed []byte) (string, error) {
	if len(typed) > runproto.MaxMessage {
		return "", failure.Hint(fmt.Errorf("the message is longer than %s", config.Size(runproto.MaxMessage)), "put it into a file with qubicle cp, and name that in the message")
	}
	var text strings.Builder
	for _, r := range strings.TrimRight(strings.ReplaceAll(configfile.AsUTF8(typed), "\r\n", "\n"), "\n") {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			text.WriteString(untrusted.Line(string(r)))
		} else {
			text.WriteRune(r)
		}
	}
	if strings.TrimSpace(text.String()) == "" {
		return "", errors.New("the message is empty")
	}
	return text.String(), nil
}
