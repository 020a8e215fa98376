package ui

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"qubicle/dom0/prompt"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/terminal"
)

// dialog is a text that takes the place of the list and the pane, so that nothing of a guest's screen is beside it.
type dialog struct {
	title, text, help string
	top               int
	// onKey, if set, is told of the key that closes it. Before notBefore, no key does.
	onKey     func(name string)
	notBefore time.Time
	// isOpen, if set, reports whether it is still of use.
	isOpen func() bool
}

func (a *app) pressInDialog(key terminal.Key) {
	d, page := a.dialog, a.height-4
	if hidden := len(wrapWords(d.text, a.width-2)) - page; hidden > 0 {
		if to, moves := moved(key, d.top, page, hidden+1); moves {
			d.top = to
			return
		}
	}
	if time.Now().Before(d.notBefore) {
		return
	}
	a.dialog = nil
	if d.onKey != nil {
		d.onKey(key.Name)
	}
}

func (a *app) drawDialog(height int) []string {
	text, title := wrapWords(a.dialog.text, a.width-2), a.dialog.title
	text = text[min(a.dialog.top, len(text)):]
	if len(text) > height-1 {
		title += " (j shows more)"
	}
	lines := []string{a.rule(title)}
	for _, line := range text {
		lines = append(lines, " "+line)
	}
	return lines
}

// confirm calls do if the user presses y.
func (a *app) confirm(title, text string, do func()) {
	a.dialog = &dialog{title: title, text: text, help: "y yes  esc no", onKey: func(name string) {
		if name == "y" {
			do()
		}
	}}
}

// answer shows the selected run's question, or else the oldest.
func (a *app) answer() {
	if len(a.questions) == 0 {
		a.note = "No question waits."
		if a.index() >= 0 && a.rows[a.index()].Layer == string(backend.Qubes) {
			a.note = "On Qubes OS only dom0 asks and answers. Look for its prompt."
		}
		return
	}
	q := a.questions[max(slices.IndexFunc(a.questions, func(q ask.Question) bool { return q.Run == a.selected }), 0)]
	help := "o allow once  d deny  esc later"
	if q.Lasting {
		help = "o allow once  r allow for this run  d deny  esc later"
	}
	a.dialog = &dialog{title: "Question", text: q.Text(), help: help, notBefore: time.Now().Add(prompt.MinAnswerTime), isOpen: q.IsOpen, onKey: func(name string) {
		if answer := q.Chosen(name); answer != "" && q.Answer(answer) {
			a.note = "Answered: " + answer.Label() + "."
		} else if answer != "" {
			a.note = "That question no longer waits."
		}
	}}
}

// input is a text that the user is typing.
type input struct {
	title  string
	text   []rune
	cursor int
	onDone func(text string)
}

func (a *app) ask(title, text string, onDone func(text string)) {
	a.input = &input{title: title, text: []rune(text), cursor: len([]rune(text)), onDone: onDone}
}

func (a *app) pressInInput(key terminal.Key) {
	in := a.input
	erase := func(from, to int) {
		from, to = max(from, 0), min(to, len(in.text))
		in.text, in.cursor = slices.Delete(in.text, from, to), from
	}
	switch key.Name {
	case "esc", "ctrl-c":
		a.input = nil
	case "enter":
		a.input = nil
		in.onDone(string(in.text))
	case "left", "right", "home", "end":
		in.cursor = map[string]int{"left": max(in.cursor-1, 0), "right": min(in.cursor+1, len(in.text)), "end": len(in.text)}[key.Name]
	case "backspace":
		erase(in.cursor-1, in.cursor)
	case "delete":
		erase(in.cursor, in.cursor+1)
	case "ctrl-u":
		erase(0, in.cursor)
	case "ctrl-w":
		word := strings.TrimRightFunc(strings.TrimRight(string(in.text[:in.cursor]), " "), func(r rune) bool { return !unicode.IsSpace(r) })
		erase(len([]rune(word)), in.cursor)
	case "ctrl-j":
		key.Text = "\n"
	}
	in.text, in.cursor = slices.Insert(in.text, in.cursor, []rune(key.Text)...), in.cursor+len([]rune(key.Text))
}

func (a *app) drawInput() []string {
	const cursor, height = "▏", 5
	before := string(a.input.text[:a.input.cursor]) + cursor
	lines := wrapWords(before+string(a.input.text[a.input.cursor:]), a.width)
	top := scrolled(0, len(wrapWords(before, a.width))-1, height, len(lines))
	return append([]string{a.rule(a.input.title)}, lines[top:min(top+height, len(lines))]...)
}
