package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

type lineKind int

const (
	remark  lineKind = iota
	entry            // of the list of files
	content          // of a file's patch
	comment
)

// line is one line of a diff's document. Its text is safe to show.
type line struct {
	kind        lineKind
	text, style string
	file        *file
	isTitle     bool
	// ordinal counts the content of its file.
	ordinal int
	// sign is set for a line of code, and isFirst for the first part of one that is wrapped.
	sign    byte
	isFirst bool
	// place is what a comment here would be about.
	place store.Comment
}

// gutter is the width of the cursor, a line's number and its sign.
const gutter = 9

// layOut makes the document. With the same width, it keeps what has been seen.
func (d *diffView) layOut(width int) {
	isNew := d.width != width
	d.width, d.lines = width, nil
	say := func(style, text string) {
		for _, part := range wrapWords(text, width-1) {
			d.lines = append(d.lines, line{text: part, style: style})
		}
	}
	if d.showsNews {
		say(bold, "This is what has changed since you last read the diff. w shows all of it.")
	}
	for _, text := range d.report.Remarks(report.SummaryLines) {
		if kind, _, _ := strings.Cut(text, " "); kind != "model" {
			say(map[string]string{string(review.Held): red, string(review.Noted): yellow}[kind], text)
		}
	}
	if len(d.files()) == 0 {
		say("", "There is nothing that the project lacks.")
	}
	for _, f := range d.files() {
		d.lines = append(d.lines, line{kind: entry, file: f, place: store.Comment{Path: exact.String(f.Path)}})
	}
	for _, f := range d.files() {
		d.lines = append(d.lines, line{})
		count := d.layOutFile(f)
		if isNew {
			f.unseen = make(map[int]bool, count)
			for i := range count {
				f.unseen[i] = true
			}
		}
	}
	for _, c := range d.comments { // whose lines have changed since, or are not shown
		text := c.Text
		c.Text = ""
		if !slices.ContainsFunc(d.lines, func(l line) bool { return l.kind == comment && l.place == c }) {
			var elsewhere []line
			for _, part := range wrapWords(placeOf(c)+": "+text, width-gutter-2) {
				elsewhere = append(elsewhere, line{kind: comment, text: part, place: c})
			}
			d.lines = slices.Insert(d.lines, 0, elsewhere...)
		}
	}
	d.cursor = min(d.cursor, len(d.lines)-1)
}

func (f *file) title() string {
	if f.From != "" {
		return untrusted.Name(f.From) + " -> " + untrusted.Name(f.Path)
	}
	return untrusted.Name(f.Path)
}

// layOutFile returns the number of its lines of content.
func (d *diffView) layOutFile(f *file) (count int) {
	add := func(l line, untrustedText string, columns int) {
		l.kind, l.file, l.isFirst, l.place.Path = content, f, true, exact.String(f.Path)
		for _, part := range wrap(untrustedText, columns) {
			l.text, l.ordinal = part, count
			d.lines, count = append(d.lines, l), count+1
			l.isFirst, l.isTitle = false, false
		}
	}
	addComment := func() {
		last := d.lines[len(d.lines)-1]
		if i := d.commentAt(last.place); i >= 0 {
			for _, part := range wrapWords(d.comments[i].Text, d.width-gutter-2) {
				d.lines = append(d.lines, line{kind: comment, text: part, file: f, place: last.place})
			}
		}
	}
	add(line{style: reverse, isTitle: true}, " "+f.title()+" ", d.width-1)
	addComment()
	if finding := d.finding(f); finding.Level != "" {
		add(line{style: map[review.Level]string{review.Held: red, review.Noted: yellow}[finding.Level]}, string(finding.Level)+": "+finding.Reason, d.width-1)
	}
	if f.UntrustedLines == nil {
		add(line{}, "The diff is too large to show here. Read it with qubicle diff.", d.width-1)
	}
	var old, now int
	inHunk := false
	for _, untrustedLine := range f.UntrustedLines {
		sign := cmp.Or(untrustedLine, " ")[0]
		inHunk = sign == '@' || inHunk && strings.IndexByte(`+- \`, sign) >= 0 // in a hunk every line has a sign
		switch word, _, _ := strings.Cut(untrustedLine, " "); {
		case sign == '@':
			old, now = hunkStart(untrustedLine)
			add(line{style: cyan}, untrustedLine, d.width-1)
		case inHunk && sign != '\\':
			place := store.Comment{Line: now, Code: untrusted.Clip(untrusted.Line(strings.TrimSpace(untrustedLine[min(1, len(untrustedLine)):])), 200)}
			if sign == '-' {
				place.Line, place.Removed = old, true
			} else {
				now++
			}
			if sign != '+' {
				old++
			}
			add(line{sign: sign, place: place}, untrustedLine[min(1, len(untrustedLine)):], d.width-gutter)
			addComment()
		case !slices.Contains([]string{"index", "---", "+++", "rename", "similarity"}, word): // which the title says
			add(line{}, untrustedLine, d.width-1)
		}
	}
	return count
}

// hunkStart reads the numbers of the first lines from a hunk's header.
func hunkStart(header string) (old, now int) {
	_, after, _ := strings.Cut(header, " +")
	_, _ = fmt.Sscanf(header, "@@ -%d", &old) // git has written it
	_, _ = fmt.Sscanf(after, "%d", &now)
	return old, now
}

func (a *app) drawDiff(height int) []string {
	d := a.diff
	if d.width != a.width {
		d.layOut(a.width)
	}
	d.top = scrolled(d.top, d.cursor, height-1, len(d.lines))
	end := min(d.top+height-1, len(d.lines))
	if err := d.noteShown(d.top, end); err != nil {
		a.note = err.Error()
	}
	title := fmt.Sprintf("%s: %s", d.run.Label(), d.report.Summary())
	if len(d.comments) > 0 {
		title += "; " + report.Count(len(d.comments), "comment")
	}
	if i := slices.IndexFunc(a.rows, func(r row) bool { return r.ID == d.run.ID }); i >= 0 && a.rows[i].HasResult && a.rows[i].run.Result.Number > d.run.Result.Number {
		title += "; there is newer work (r)"
	} else if f := d.lines[d.cursor].file; f != nil {
		title += "; " + f.title()
	}
	lines := []string{a.rule(title)}
	for i := d.top; i < end; i++ {
		lines = append(lines, a.paint(bold, map[bool]string{true: ">", false: " "}[i == d.cursor])+a.drawLine(d.lines[i]))
	}
	return lines
}

func (a *app) drawLine(l line) string {
	d := a.diff
	switch {
	case l.kind == entry:
		box, tick := map[bool]string{true: "[x]", false: "[ ]"}[d.marked[l.file.Path]], map[bool]string{true: "✓", false: " "}[d.read[l.file.Path]]
		level := d.finding(l.file).Level
		return a.paint(map[review.Level]string{review.Held: red, review.Noted: yellow}[level], clip(fmt.Sprintf("%s %s %-5s %s", box, tick, level, l.file.title()), a.width-1))
	case l.kind == comment:
		return strings.Repeat(" ", gutter-2) + a.paint(reverse, " "+l.text+" ")
	case l.sign == 0:
		return a.paint(l.style, l.text)
	}
	number := ""
	if l.isFirst {
		number = fmt.Sprint(l.place.Line % 1_000_000)
	}
	start := a.paint(map[byte]string{'+': green, '-': red}[l.sign], fmt.Sprintf("%6s %c", number, l.sign))
	if l.sign == '-' {
		return start + a.paint(red, l.text)
	}
	return start + a.highlight(l.file.Path, l.text)
}
