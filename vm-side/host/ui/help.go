package ui

import (
	"fmt"
	"slices"
	"strings"

	"qubicle/vm-side/host/store"
)

const generalKeys = `a      answer a question, the selected run's first
p      switch between this project and all projects
j k    move; so do the arrows, space, b, g and G
q      quit; the runs go on`

const diffKeys = `j k    move; so do the arrows, space, b, g and G
n N    go to the next or the previous file; enter opens one from the list on top
c      comment on this line, or change its comment; an empty one is deleted
s      send the comments to the agent as one message
m      mark this file, so that A applies only the marked ones
A      apply; that takes only files whose every line has been on the screen (✓)
P      choose hunks to apply, as with qubicle apply -p
w      switch between the whole diff and what is new since you last read it
r      read the diff again, as it is now
esc    go back to the list`

func (a *app) showHelp() {
	text := diffKeys
	if a.diff == nil {
		text = ""
		for _, x := range actions() {
			text += fmt.Sprintf("%-6s %s\n", x.key, x.about)
		}
		text += generalKeys + "\n\nLines behind │ are a guest's, and can say anything."
	}
	a.dialog = &dialog{title: "Keys", text: text, help: "esc back"}
}

// keyHelp names the keys that do something now, as far as there is room.
func (a *app) keyHelp() string {
	help, last := "", []string{"? help", "q quit"}
	switch {
	case a.input != nil:
		help, last = "enter done  ctrl-j new line", []string{"esc cancel"}
	case a.dialog != nil:
		help, last = a.dialog.help, nil
	case a.diff != nil:
		help, last[1] = "n next file  c comment  s send  m mark  A apply  w whole  P hunks", "esc back"
	case a.index() >= 0:
		if a.rows[a.index()].Activity == store.Approval {
			help = "a answer  "
		}
		for _, x := range actions() {
			if x.fits(a.rows[a.index()]) {
				help += x.key + " " + x.word + "  "
			}
		}
		help += "p projects"
	default:
		help = "p projects"
	}
	items := strings.Split(help, "  ")
	for len(items) > 0 && columnsOf(strings.Join(slices.Concat(items, last), "  ")) > a.width {
		items = items[:len(items)-1]
	}
	items = append(items, last...)
	for i, item := range items {
		key, word, _ := strings.Cut(item, " ")
		items[i] = a.paint(bold, key) + " " + word
	}
	return strings.Join(items, "  ")
}
