// Package ui is qubicle ui: all runs on one screen. It reads the store itself, and changes things only by
// starting qubicle's other commands, so that their checks apply.
package ui

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// app is changed only by the goroutine of loop. The others post functions to it.
type app struct {
	ctx    context.Context
	screen *terminal.FullScreen
	posted chan func()
	palette
	width, height int

	here    project.Project
	belongs func(*store.Run) bool
	showAll bool
	// runs are those of all projects, and questions all that wait.
	runs      []*store.Run
	questions []ask.Question
	list
	pane *pane
	// At most one of these has the keys: the first that is not nil.
	input  *input
	dialog *dialog
	diff   *diffView
	// cancelOpening is set while a diff is being read. typedAhead has the keys that are meant for it.
	cancelOpening context.CancelFunc
	typedAhead    []terminal.Key
	// note is the outcome of the last action.
	note string
	// unsent is the last message if it could not be sent, and lastCheck the command that the user typed last.
	unsent    string
	lastCheck string
	// err ends the loop.
	err  error
	quit bool
}

// Run shows the runs of the project here, or of all, until the user quits.
func Run(ctx context.Context, here project.Project, showAll bool) error {
	screen, err := terminal.OpenFullScreen()
	if err != nil {
		return err
	}
	defer screen.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := &app{ctx: ctx, screen: screen, posted: make(chan func()), palette: palette(terminal.HasColour()), here: here, belongs: locate.BelongsTo(here), showAll: showAll}
	go func() {
		err := store.Watch(ctx, func(runs []*store.Run) {
			questions := ask.Waiting()
			a.post(ctx, func() { a.update(runs, questions) })
		}, ask.Folder())
		a.post(ctx, func() { a.err = err })
	}()
	(<-a.posted)() // so that the first screen has the runs
	return a.loop()
}

// post has the loop call do, unless ctx ends first.
func (a *app) post(ctx context.Context, do func()) {
	select {
	case a.posted <- func() {
		if ctx.Err() == nil {
			do()
		}
	}:
	case <-ctx.Done():
	}
}

func (a *app) loop() error {
	for a.err == nil && !a.quit {
		a.draw()
		select {
		case do := <-a.posted:
			do()
		case key := <-a.screen.Keys:
			a.press(key)
		case <-a.screen.Resized:
			a.screen.Forget()
		case signal := <-a.screen.Signals:
			return terminal.Interrupted(signal)
		}
	}
	return a.err
}

func (a *app) update(runs []*store.Run, questions []ask.Question) {
	for _, run := range runs { // the selection follows a run that is resumed
		if run.Continues == a.selected && a.selected != "" && !slices.ContainsFunc(a.runs, func(old *store.Run) bool { return old.ID == run.ID }) {
			a.selected = run.ID
		}
	}
	a.runs, a.questions = runs, questions
	a.arrange()
	if a.dialog != nil && a.dialog.isOpen != nil && !a.dialog.isOpen() {
		a.dialog, a.note = nil, "That question no longer waits."
	}
}

func (a *app) press(key terminal.Key) {
	if a.cancelOpening != nil && key.Name != "esc" && key.Name != "ctrl-c" {
		a.typedAhead = append(a.typedAhead, key)
		return
	}
	a.note = ""
	switch {
	case a.cancelOpening != nil:
		a.cancelOpening()
		a.cancelOpening, a.typedAhead = nil, nil
	case key.Name == "ctrl-l":
		a.screen.Forget()
	case a.input != nil:
		a.pressInInput(key)
	case a.dialog != nil:
		a.pressInDialog(key)
	case key.Name == "ctrl-c":
		a.quit = true
	case key.Name == "?":
		a.showHelp()
	case a.diff != nil:
		a.pressInDiff(key)
	default:
		a.pressInList(key)
	}
}

func (a *app) draw() {
	a.width, a.height = a.screen.Size()
	const minWidth, minHeight = 40, 10
	if a.width < minWidth || a.height < minHeight {
		a.screen.Draw(padded([]string{"The terminal is too small."}, a.height))
		return
	}
	foot := []string{a.paint(bold, clip(a.note, a.width)), a.keyHelp()}
	if a.input != nil {
		foot = append(a.drawInput(), foot[1])
	}
	var body []string
	switch height := a.height - 1 - len(foot); {
	case a.dialog != nil:
		body = a.drawDialog(height)
	case a.diff != nil:
		body = a.drawDiff(height)
	default:
		body = a.drawList(min(len(a.rows)+1, max(height/3, 4)))
		body = append(body, a.drawPane(height-len(body))...)
	}
	a.screen.Draw(slices.Concat([]string{a.header()}, padded(body, a.height-1-len(foot)), foot))
}

func (a *app) header() string {
	place := untrusted.Name(filepath.Base(a.here.Root))
	if a.showAll {
		place = "all projects"
	}
	text := fmt.Sprintf(" Qubicle: %s, %s", place, report.Count(len(a.rows), "run"))
	if waiting := len(slices.DeleteFunc(slices.Clone(a.rows), func(r row) bool { return r.Activity != store.Waiting })); waiting > 0 {
		text += fmt.Sprintf(", %d waiting", waiting)
	}
	if len(a.questions) > 0 {
		text += ", " + strings.ToUpper(report.Count(len(a.questions), "question")) + " (a answers)"
	}
	return a.paint(reverse, fill(text, a.width))
}
