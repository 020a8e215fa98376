package review

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/pattern"
	"qubicle/vm-side/git"
)

// Hunk is one part of the change to a text file.
type Hunk struct {
	// UntrustedPatch is the hunk as git prints it.
	UntrustedPatch string
	before, after  lineRange
}

// lineRange counts from 0, and excludes end.
type lineRange struct{ start, end int }

var hunkHeader = pattern.Lazy(`^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@`)

// Hunks splits a change to a file's content. It returns none for any other kind of change,
// and for a file that is binary or too large to show.
func Hunks(store git.Store, c git.Change) ([]Hunk, error) {
	if c.OldMode != c.NewMode || !c.NewMode.Regular() {
		return nil, nil
	}
	large, err := findLarge(store, []git.Change{c})
	if err != nil || len(large.ids) > 0 {
		return nil, err
	}
	untrustedPatch, err := Differ(store).Output("diff", c.OldID, c.NewID)
	if err != nil {
		return nil, err
	}
	var hunks []Hunk
	// Every line of content has a prefix, so only a header can start with @@.
	for _, untrustedText := range strings.Split(untrustedPatch, "\n@@")[1:] {
		match := hunkHeader().FindStringSubmatch("@@" + untrustedText)
		if match == nil {
			return nil, fmt.Errorf("git diff printed a hunk that starts with %.40q", untrustedText)
		}
		hunks = append(hunks, Hunk{"@@" + untrustedText + "\n", parseRange(match[1], match[2]), parseRange(match[3], match[4])})
	}
	return hunks, nil
}

func parseRange(firstText, countText string) lineRange {
	first, _ := strconv.Atoi(firstText) // it matched \d+
	count, err := strconv.Atoi(countText)
	if err != nil { // git leaves a count of 1 out
		count = 1
	}
	if count > 0 { // an empty range is named by the line before it
		first--
	}
	return lineRange{first, first + count}
}

// WithHunks stores the file with only some of its hunks applied, and returns that change.
func WithHunks(store git.Store, c git.Change, hunks []Hunk) (git.Change, error) {
	var lines [2][][]byte
	err := store.Blobs([]string{c.OldID, c.NewID}, func(i int, content io.Reader) error {
		data, err := io.ReadAll(content)
		lines[i] = slices.Collect(bytes.Lines(data))
		return err
	})
	if err != nil {
		return c, err
	}
	var mixed [][]byte
	next := 0
	for _, h := range hunks {
		mixed = append(append(mixed, lines[0][next:h.before.start]...), lines[1][h.after.start:h.after.end]...)
		next = h.before.end
	}
	c.NewID, err = store.Filter(string(bytes.Join(append(mixed, lines[0][next:]...), nil)), "hash-object", "-w", "--stdin")
	return c, err
}
