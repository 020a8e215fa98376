package ui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/pattern"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
)

const (
	// viewInterval keeps a guest from having its pane drawn in a loop.
	viewInterval = 50 * time.Millisecond
	// outputInterval is how often the output of a command with no terminal is looked at.
	outputInterval = 500 * time.Millisecond
	// maxLines and maxTail are how much of a screen, and of an output, a pane keeps.
	maxLines, maxTail = 200, 16 << 10
)

// pane shows the selected run: its screen or its output, and once it has ended, what it has changed.
type pane struct {
	// about changes when the pane has to be made anew.
	about  string
	cancel context.CancelFunc
	// untrustedLines are the guest's, and summary follows them.
	untrustedLines, summary []string
}

// followSelection starts the pane of the selected run, unless that is the current one.
func (a *app) followSelection() {
	var r row
	if a.index() >= 0 {
		r = a.rows[a.index()]
	}
	about := r.ID
	if !r.isLive() {
		about = fmt.Sprint(r.ID, r.Status(), r.Check)
	}
	if a.pane != nil && a.pane.about == about {
		return
	} else if a.pane != nil {
		a.pane.cancel()
	}
	ctx, cancel := context.WithCancel(a.ctx)
	p := &pane{about: about, cancel: cancel}
	a.pane = p
	show := func(untrustedLines []string) { a.post(ctx, func() { p.untrustedLines = untrustedLines }) }
	switch {
	case r.run == nil:
	case r.Session:
		p.summary = []string{"This is a session of qubicle exec. Its changes go straight to the project."}
	case r.isLive():
		go func(run store.Run) {
			if !followScreen(ctx, &run, show) {
				followOutput(ctx, &run, outputInterval, show)
			}
		}(*r.run)
	default:
		go func(run store.Run) {
			summary := summarize(ctx, &run)
			a.post(ctx, func() { p.summary = summary })
			if check := run.Check(); check != nil && !check.Passed {
				show(report.LastLines(run.CheckOutput(check), maxLines))
			} else {
				followOutput(ctx, &run, 0, show)
			}
		}(*r.run)
	}
}

// followScreen reports false if the guest has shown no screen.
func followScreen(ctx context.Context, run *store.Run, show func(untrustedLines []string)) bool {
	stream, _, err := live.Client{Run: run}.Operate(ctx, runproto.Operation{Kind: runproto.OperationView})
	if err == nil {
		_, err = stream.ReadReply()
	}
	for ; err == nil; time.Sleep(viewInterval) {
		var untrustedView runproto.View
		if frame.Read(stream.Conn, runproto.MaxView, &untrustedView) != nil {
			return true
		}
		show(withoutGaps(untrustedView.Lines))
	}
	return false
}

// withoutGaps closes the empty space of a screen, which is usually taller than the pane.
func withoutGaps(untrustedLines []string) (kept []string) {
	const blank = ""
	for _, line := range untrustedLines {
		if strings.TrimSpace(palette(false).confine(line, 1000)) != blank {
			kept = append(kept, line)
		} else if len(kept) > 0 && kept[len(kept)-1] != blank {
			kept = append(kept, blank)
		}
	}
	if len(kept) > 0 && kept[len(kept)-1] == blank {
		kept = kept[:len(kept)-1]
	}
	return kept[max(len(kept)-maxLines, 0):]
}

// drawsScreen matches the output of a full-screen program, which makes no sense as lines.
var drawsScreen = pattern.Lazy(`\x1b\[[\d;]*[AH]`)

// followOutput shows the end of the run's output, and looks for more at every interval, unless that is zero.
func followOutput(ctx context.Context, run *store.Run, interval time.Duration, show func(untrustedLines []string)) {
	var mu sync.Mutex
	var untrustedTail []byte
	grown, ended := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(ended)
		_ = run.ReadOutput(ctx, interval, func(kind byte, untrustedData []byte) error { // a run need not have any
			mu.Lock()
			defer mu.Unlock()
			if kind == live.EventNotice && interval == 0 { // the summary says it all
				return nil
			} else if kind == live.EventNotice {
				untrustedData = fmt.Appendf(nil, "qubicle: %s\n", untrustedData)
			}
			untrustedTail = append(untrustedTail, untrustedData...)
			untrustedTail = untrustedTail[max(len(untrustedTail)-maxTail, 0):]
			if len(grown) == 0 {
				grown <- struct{}{}
			}
			return ctx.Err()
		}, func() {})
	}()
	for isOver := false; !isOver; time.Sleep(viewInterval) {
		select {
		case <-grown:
		case <-ended:
			isOver = true
		}
		mu.Lock()
		tail := slices.Clone(untrustedTail)
		mu.Unlock()
		if len(tail) > 0 && !drawsScreen().Match(tail) {
			show(report.LastLines(tail, maxLines))
		}
	}
}

func summarize(ctx context.Context, run *store.Run) (lines []string) {
	err := run.Holding(ctx, func() error {
		r, err := report.Of(ctx, run)
		lines = append([]string{fmt.Sprintf("%-7s %s", "work", r.Summary())}, r.Remarks(report.SummaryLines)...)
		if r.Problem != "" {
			lines = append(lines, "problem "+r.Problem)
		}
		return err
	})
	if err != nil {
		lines = append(lines, err.Error())
	}
	return lines
}

func (a *app) drawPane(height int) []string {
	if a.index() < 0 {
		return nil
	}
	r := a.rows[a.index()]
	title := r.run.Label() + ": " + cmp.Or(r.Doing(), r.Status())
	if refusals := r.Refusals(); refusals != "" {
		title += "; refused " + refusals
	}
	if r.isLive() && r.Layer == string(backend.Qubes) {
		title += "; only dom0 asks for approval"
	}
	summary := wrapWords(strings.Join(a.pane.summary, "\n"), a.width)
	if r.Trouble != "" {
		summary = wrapWords(r.Trouble, a.width)
	} else if len(a.pane.summary) == 0 {
		summary = nil
	}
	summary = summary[:min(len(summary), height-1)]
	lines := []string{a.rule(title)}
	for _, untrustedLine := range a.pane.untrustedLines[max(len(a.pane.untrustedLines)-(height-1-len(summary)), 0):] {
		lines = append(lines, "│"+a.confine(strings.ReplaceAll(untrustedLine, "\t", "    "), a.width-1)) // the bar marks what is the guest's
	}
	return append(lines, summary...)
}
