package ui

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// list has the runs that are shown, those that need the user first.
type list struct {
	rows []row
	// selected is an ID, so that a key reaches the run that it was meant for even if the order has just changed.
	selected string
	top      int
}

type row struct {
	report.Listing
	run *store.Run
	// need ranks how much the run needs the user, from 0.
	need int
}

func (r row) isLive() bool { return r.State == store.Running }

// at returns the name of the state of the run that is shown.
func at(run *store.Run) string {
	if run.State == store.Running && run.Result != nil {
		return fmt.Sprint(run.ID, "@", run.Result.Number)
	}
	return run.ID
}

// arrange makes the rows from the runs.
func (a *app) arrange() {
	before, continued := a.index(), map[string]bool{}
	for _, run := range a.runs {
		continued[run.Continues] = true
	}
	a.rows = nil
	for _, run := range a.runs {
		if !a.showAll && !a.belongs(run) {
			continue
		}
		r := row{Listing: report.ListingOf(run), run: run}
		if slices.ContainsFunc(a.questions, func(q ask.Question) bool { return q.Run == run.ID }) {
			r.Activity = store.Approval
		}
		toReview := !r.isLive() && r.HasResult && !run.IsSettled() && !continued[run.ID]
		r.need = slices.Index([]bool{
			r.Activity == store.Approval || r.Trouble != "", r.Activity == store.Waiting,
			toReview && r.Check != nil && r.Check.Passed, toReview, r.isLive(), true,
		}, true)
		a.rows = append(a.rows, r)
	}
	slices.SortStableFunc(a.rows, func(x, y row) int { return x.need - y.need })
	if a.index() < 0 {
		a.selectRow(before)
	}
	a.followSelection()
}

func (l *list) index() int {
	return slices.IndexFunc(l.rows, func(r row) bool { return r.ID == l.selected })
}

func (l *list) selectRow(i int) {
	l.selected = ""
	if len(l.rows) > 0 {
		l.selected = l.rows[min(max(i, 0), len(l.rows)-1)].ID
	}
}

// moved returns where a key takes a cursor, and whether it is one that moves.
func moved(key terminal.Key, from, page, total int) (int, bool) {
	step, moves := map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "b": -page, "pgdn": page, " ": page, "home": -total, "g": -total, "end": total, "G": total}[key.Name]
	return max(min(from+step, total-1), 0), moves
}

func (a *app) pressInList(key terminal.Key) {
	if to, moves := moved(key, a.index(), 10, len(a.rows)); moves {
		a.selectRow(to)
		a.followSelection()
		return
	}
	switch key.Name {
	case "q":
		a.quit = true
	case "p":
		a.showAll = !a.showAll
		a.arrange()
	case "a":
		a.answer()
	default:
		i := slices.IndexFunc(actions(), func(x action) bool { return x.key == key.Name })
		if i >= 0 && a.index() >= 0 {
			a.act(actions()[i], a.rows[a.index()])
		}
	}
}

func (r row) state() (word, style string) {
	switch {
	case r.Trouble != "":
		return "NOT SAVED", red
	case r.Activity == store.Approval:
		return "APPROVAL", red
	case r.Activity == store.Waiting:
		return "waiting", yellow
	case r.Activity != "":
		return "working", cyan
	case r.Partial:
		return "partly applied", ""
	case r.Applied || r.Branch != "":
		return "applied", ""
	case r.ExitCode != nil && *r.ExitCode == 128+int(syscall.SIGTERM):
		return "stopped", ""
	}
	word, _, _ = strings.Cut(r.Status(), ",")
	return word, ""
}

func shortCount(n int64) string {
	switch {
	case n == 0:
		return ""
	case n < 10_000:
		return fmt.Sprint(n)
	case n < 10_000_000:
		return fmt.Sprint(n/1000, "k")
	}
	return fmt.Sprint(n/1_000_000, "M")
}

func (a *app) drawList(height int) []string {
	if len(a.rows) == 0 {
		return []string{"", clip("  There are no runs. In another terminal, qubicle run -d -- claude starts one.", a.width)}
	}
	a.top = scrolled(a.top, a.index(), height-1, len(a.rows))
	shown := a.rows[a.top:min(a.top+height-1, len(a.rows))]
	table := [][]string{{"RUN", "STATE", "CHANGE", "CHECK", "TOKENS", map[bool]string{true: "PROJECT", false: "COMMAND"}[a.showAll]}}
	for _, r := range shown {
		state, _ := r.state()
		change, last := "", untrusted.Shell(r.Command...)
		if r.Files > 0 {
			change = fmt.Sprintf("%s +%d -%d", report.Count(r.Files, "file"), r.Insertions, r.Deletions)
		}
		if a.showAll {
			last = filepath.Base(string(r.Project))
		}
		if r.isLive() && r.Qube != "" {
			last = r.Qube + " " + last
		}
		table = append(table, []string{clip(r.run.Label(), 20), state, cmp.Or(change, "-"), cmp.Or(r.Verdict(), "-"), cmp.Or(shortCount(r.Tokens), "-"), last})
	}
	widths := make([]int, len(table[0]))
	for _, cells := range table {
		for i, cell := range cells {
			widths[i] = max(widths[i], columnsOf(cell)+2)
		}
	}
	lines := []string{a.drawRow("  ", table[0], widths, slices.Repeat([]string{bold}, len(widths)))}
	for i, r := range shown {
		_, style := r.state()
		mark, styles := "  ", []string{"", style, "", map[string]string{"passed": green, "failed": red, "passed, tests changed": yellow}[r.Verdict()], "", ""}
		switch {
		case r.ID == a.selected:
			mark, styles[0] = "> ", reverse
		case i == len(shown)-1 && a.top+len(shown) < len(a.rows):
			mark = "↓ "
		case i == 0 && a.top > 0:
			mark = "↑ "
		}
		lines = append(lines, a.drawRow(mark, table[i+1], widths, styles))
	}
	return lines
}

func (a *app) drawRow(line string, cells []string, widths []int, styles []string) string {
	for i, room := 0, a.width-columnsOf(line); i < len(cells) && room > 1; i, room = i+1, room-widths[i] {
		cell := clip(cells[i], room)
		line += a.paint(styles[i], cell) + strings.Repeat(" ", max(min(widths[i], room)-columnsOf(cell), 0))
	}
	return line
}
