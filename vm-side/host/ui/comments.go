package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
)

func (d *diffView) commentAt(place store.Comment) int {
	return slices.IndexFunc(d.comments, func(c store.Comment) bool {
		c.Text = ""
		return c == place
	})
}

func placeOf(c store.Comment) string {
	switch name := untrusted.Name(string(c.Path)); {
	case c.Line == 0:
		return name
	case c.Removed:
		return fmt.Sprintf("%s:%d (a line that you removed)", name, c.Line)
	default:
		return fmt.Sprintf("%s:%d", name, c.Line)
	}
}

// comment lets the user write, change or delete the comment at a line.
func (a *app) comment(here line) {
	d, c := a.diff, here.place
	if here.file == nil && here.kind != comment {
		a.note = "Move to a line of a file first."
		return
	}
	draft := ""
	if i := d.commentAt(c); i >= 0 {
		draft = d.comments[i].Text
	}
	a.ask("Comment on "+strings.Replace(placeOf(c), "a line that you ", "", 1), draft, func(text string) {
		if i := d.commentAt(c); i >= 0 {
			d.comments = slices.Delete(d.comments, i, i+1)
		}
		c.Text = strings.TrimSpace(text)
		if c.Text != "" {
			d.comments = append(d.comments, c)
		}
		if err := d.run.SetComments(d.comments); err != nil {
			a.note = err.Error()
		}
		d.layOut(d.width)
	})
}

// sendComments keeps them until they have been sent.
func (a *app) sendComments() {
	d := a.diff
	if len(d.comments) == 0 {
		a.askForMessage(d.run)
		return
	}
	a.ask(fmt.Sprintf("Send %s to %s, after this remark if you type one", report.Count(len(d.comments), "comment"), d.run.Label()), "", func(remark string) {
		a.diff = nil
		a.startWith(d.run, "Sending to", message(remark, d.comments), func(failed bool) {
			for _, run := range append(d.run.Successors(), d.run) { // a resumed run has taken them over
				a.forget(run, func(c store.Comment) bool { return !failed && slices.Contains(d.comments, c) })
			}
		}, "send", d.run.ID)
	})
}

// message begins with words of ours, so that no agent takes it for a command.
func message(remark string, comments []store.Comment) string {
	parts := []string{strings.TrimSpace("I have reviewed your changes. " + remark)}
	for _, c := range slices.SortedFunc(slices.Values(comments), func(x, y store.Comment) int { return cmp.Or(cmp.Compare(x.Path, y.Path), x.Line-y.Line) }) {
		text := placeOf(c)
		if c.Code != "" {
			text += "\n> " + c.Code
		}
		parts = append(parts, text+"\n"+c.Text)
	}
	return strings.Join(parts, "\n\n")
}

func (a *app) forget(run *store.Run, isSent func(store.Comment) bool) {
	if comments := run.Comments(); slices.ContainsFunc(comments, isSent) {
		if err := run.SetComments(slices.DeleteFunc(comments, isSent)); err != nil {
			a.note = err.Error()
		}
	}
}
