package review

import (
	"fmt"
	"io"
	"slices"
)

// checkContent holds text in which the diff would not show what the compiler sees.
func (r *reviewer) checkContent() error {
	var ids []string
	for _, c := range r.changes {
		if c.NewMode.Regular() {
			ids = append(ids, c.NewID)
			if c.OldMode.Regular() {
				ids = append(ids, c.OldID)
			}
		}
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	texts, scanner := map[string]text{}, newScanner()
	err := r.store.Blobs(ids, func(i int, content io.Reader) error {
		t, err := scanner.scan(content)
		if t.binary || t.huge || len(t.suspects) > 0 {
			texts[ids[i]] = t
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, c := range r.changes {
		now, was := texts[c.NewID], texts[c.OldID]
		s, isNew := now.firstNew(was)
		switch wasText := !was.binary && c.OldMode.Regular() && c.OldID != r.store.Format.EmptyBlob(); {
		case c.NewID == c.OldID || !c.NewMode.Regular() || c.NewID == r.store.Format.EmptyBlob():
		case now.binary && (wasText || now.disguise.hidesText(c.Path)):
			r.add(c.Path, Held, "text with a hidden NUL byte, which keeps the diff from showing it")
		case now.huge:
			r.add(c.Path, Held, "text that is too large for the diff to show")
		case !now.binary && (was.binary || was.huge):
			r.add(c.Path, Held, "text in place of a binary or very large file, which keeps the diff from showing it")
		case isNew:
			r.add(c.Path, Held, fmt.Sprintf("hidden or bidirectional character %U on line %d", s.hidden, s.line))
		}
	}
	return nil
}
