package ui

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/scratch"
)

// maxPatch and maxPatchLines are how much of a patch is shown. The rest does not count as read.
const maxPatch, maxPatchLines = 4 << 20, 50_000

// diffView is one state of a run's work, being read.
type diffView struct {
	run     *store.Run
	report  report.Report
	changes []git.Change
	// whole is the diff, and news the part that had not been read when it was opened, if any had been.
	whole, news []*file
	showsNews   bool
	findings    map[string]review.Finding
	// read and marked have paths. comments are those that have not been sent.
	read, marked map[string]bool
	comments     []store.Comment

	// lines is the document, as laid out for width.
	lines              []line
	width, top, cursor int
}

// file is a review.File, with the lines of the document that have yet to be on the screen.
type file struct {
	review.File
	unseen map[int]bool
}

func (f *file) covers(path string) bool { return path == f.Path || path == f.From }

func (d *diffView) files() []*file {
	if d.showsNews {
		return d.news
	}
	return d.whole
}

// openDiff goes straight on to the question with toApply, if all has been read.
func (a *app) openDiff(run *store.Run, toApply bool) {
	ctx, cancel := context.WithCancel(a.ctx)
	a.note, a.cancelOpening = "Reading the work of run "+run.Label()+"… Esc cancels that.", cancel
	go func() {
		d, err := loadDiff(ctx, run.ID)
		a.post(ctx, func() {
			cancel()
			keys := a.typedAhead
			a.note, a.cancelOpening, a.typedAhead = "", nil, nil
			if err != nil {
				a.dialog = &dialog{title: "Diff of run " + run.Label(), text: err.Error(), help: "esc back"}
				return
			}
			a.diff = d
			if toApply && len(d.whole) > 0 && !slices.ContainsFunc(d.whole, func(f *file) bool { return !d.read[f.Path] }) {
				a.applyFromDiff()
			} else if toApply {
				a.note = "Read this first. Then A applies it."
			}
			for _, key := range keys {
				a.draw()
				a.press(key)
			}
		})
	}()
}

func loadDiff(ctx context.Context, id string) (*diffView, error) {
	run, err := store.Find(id)
	if err != nil {
		return nil, err
	}
	d := &diffView{run: run, findings: map[string]review.Finding{}, read: map[string]bool{}, marked: map[string]bool{}, comments: run.Comments()}
	return d, live.Client{Run: run}.WithSnapshot(ctx, true, func() error { return d.load(ctx) })
}

func (d *diffView) load(ctx context.Context) (err error) {
	if err := d.run.CheckResult(); err != nil {
		return err
	}
	d.report, err = report.Of(ctx, d.run)
	if err != nil {
		return err
	}
	for _, f := range d.report.Findings {
		d.findings[string(f.Path)] = f
	}
	whole, err := report.Diff(ctx, d.run, false)
	if err != nil {
		return err
	}
	folder, err := scratch.New()
	if err != nil {
		return err
	}
	defer folder.Remove()
	news, isPart, err := report.Unread(ctx, d.run, whole, folder.Path("git"))
	if err == nil {
		d.whole, err = d.filesOf(whole)
	}
	if err == nil && isPart {
		d.news, err = d.filesOf(news)
	}
	if err != nil {
		return err
	}
	d.changes, d.showsNews = whole.Changes(), len(d.news) > 0
	for _, c := range d.changes {
		d.read[c.Path] = isPart
	}
	for _, c := range news.Changes() {
		d.read[c.Path] = false
	}
	return d.run.RecordReading(func(*store.Reading) {}) // from now on, apply takes only what was shown
}

// filesOf puts the held changes first, and then the noted ones.
func (d *diffView) filesOf(diff review.Diff) (files []*file, _ error) {
	found, err := diff.Files(maxPatch, maxPatchLines)
	for _, f := range found {
		files = append(files, &file{File: f})
	}
	rank := func(f *file) int { return map[review.Level]int{review.Held: -2, review.Noted: -1}[d.finding(f).Level] }
	slices.SortStableFunc(files, func(x, y *file) int { return rank(x) - rank(y) })
	return files, err
}

func (d *diffView) finding(f *file) review.Finding {
	if from := d.findings[f.From]; from.Level == review.Held && d.findings[f.Path].Level != review.Held {
		return from
	}
	return d.findings[f.Path]
}

// noteShown records the files whose every line has now been on the screen.
func (d *diffView) noteShown(from, to int) error {
	var done []*file
	for _, l := range d.lines[from:to] {
		if f := l.file; f != nil && f.unseen[l.ordinal] && l.kind == content {
			delete(f.unseen, l.ordinal)
			if len(f.unseen) == 0 && f.UntrustedLines != nil && !d.read[f.Path] {
				done, d.read[f.Path] = append(done, f), true
			}
		}
	}
	if len(done) == 0 {
		return nil
	}
	return d.run.RecordReading(func(r *store.Reading) {
		r.Saw(d.changes, func(path string) bool { return slices.ContainsFunc(done, func(f *file) bool { return f.covers(path) }) })
		if !slices.ContainsFunc(d.files(), func(f *file) bool { return !d.read[f.Path] }) {
			r.Saw(d.changes, func(string) bool { return true })
			r.Checkpoint = d.run.Result.Number
		}
	})
}

func (a *app) pressInDiff(key terminal.Key) {
	d, page := a.diff, a.height-4
	if len(d.lines) == 0 { // the terminal is too small for it
		a.diff = nil
		return
	}
	if to, moves := moved(key, d.cursor, page, len(d.lines)); moves {
		if max(to-d.cursor, d.cursor-to) > 1 {
			d.top += to - d.cursor
		}
		d.cursor = to
		return
	}
	here := d.lines[d.cursor]
	switch key.Name {
	case "esc", "q":
		a.diff = nil
	case "a":
		a.answer()
	case "n", "N", "enter":
		d.jump(key.Name, here)
	case "m":
		if here.file != nil {
			d.marked[here.file.Path] = !d.marked[here.file.Path]
		}
	case "w":
		d.showsNews, d.width, d.top, d.cursor = !d.showsNews && len(d.news) > 0, 0, 0, 0
		if len(d.news) == 0 {
			a.note = "This is the whole diff."
		}
	case "r":
		a.openDiff(d.run, false)
	case "c":
		a.comment(here)
	case "s":
		a.sendComments()
	case "A":
		a.applyFromDiff()
	case "P":
		a.diff = nil
		a.lend(d.run, true, "apply", "--patch", at(d.run))
	}
}

// jump goes to the start of a file.
func (d *diffView) jump(key string, here line) {
	for i := range d.lines {
		if key == "N" {
			i = len(d.lines) - 1 - i
		}
		l := d.lines[i]
		if l.isTitle && (key == "n" && i > d.cursor || key == "N" && i < d.cursor || key == "enter" && here.kind == entry && l.file == here.file) {
			d.top, d.cursor = i, i
			return
		}
	}
}

func (a *app) applyFromDiff() {
	d := a.diff
	chosen := slices.DeleteFunc(slices.Clone(d.whole), func(f *file) bool { return !d.marked[f.Path] })
	isPart := len(chosen) > 0
	if !isPart {
		chosen = d.whole
	}
	var paths, exclusions, held []string
	for _, f := range chosen {
		if !d.read[f.Path] {
			a.note = "You have not seen all of " + untrusted.Name(f.Path) + ". Read it, or mark others with m."
			return
		}
		for _, name := range slices.DeleteFunc([]string{f.Path, f.From}, func(name string) bool { return name == "" }) {
			paths = append(paths, filepath.Join(d.run.Folder, name))
			if d.finding(f).Level == review.Held {
				exclusions = append(exclusions, "--exclude", paths[len(paths)-1])
			}
		}
		if finding := d.finding(f); finding.Level == review.Held {
			held = append(held, "  "+untrusted.Name(string(finding.Path))+": "+finding.Reason)
		}
	}
	apply := func(flags ...string) {
		args := append([]string{"apply", at(d.run)}, flags...)
		if isPart {
			args = slices.Concat(args, []string{"--"}, paths)
		}
		a.diff = nil
		a.start(d.run, "Applying", args...)
	}
	title, text := fmt.Sprintf("Apply %s of run %s?", report.Count(len(chosen), "file"), d.run.Label()), describe(row{Listing: d.report.Listing, run: d.run})
	if len(held) == 0 {
		a.confirm(title, text, func() { apply() })
		return
	}
	a.dialog = &dialog{title: title, text: text + "\n\nThese changes are held:\n" + strings.Join(held, "\n"), help: "y without the held ones  H with them  esc no", onKey: func(name string) {
		switch name {
		case "y":
			apply(exclusions...)
		case "H":
			apply("--accept-risky")
		}
	}}
}
