package apply

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// Chooser is the person who decides about each hunk.
type Chooser struct {
	Out    io.Writer
	Colour bool
	// OnTerminal is set if what goes to Out counts as a diff that a person has read.
	OnTerminal bool
	// Ask returns the answer to a question, or io.EOF if no more answers will come.
	Ask func(ctx context.Context, question string) (string, error)
}

const answerHelp = `y  apply this
n  leave this for a later apply
a  apply this and the rest of the file
d  leave this and the rest of the file
q  apply what you have chosen so far, and leave the rest
Ctrl-C applies nothing.`

// choice is one pass through the changes.
type choice struct {
	*Chooser
	*Target
	diff review.Diff
	quit bool
	// shown has the paths whose whole change was shown.
	shown map[string]bool
}

// choose returns what the person takes of changes. A rename is one question.
func (t *Target) choose(options Options, base string, changes []git.Change, moved renames) (chosen []git.Change, err error) {
	findings, err := t.run.Review(t.ctx, t.project, t.store, changes)
	if err != nil {
		return nil, err
	}
	t.unlock() // the person may take hours
	c := choice{Chooser: options.Chooser, Target: t, shown: map[string]bool{}}
	c.diff, err = review.TreeDiff(t.store, base, t.run.Result.Tree, true)
	if err != nil {
		return nil, err
	}
	open, otherSide, findingAt := map[string]git.Change{}, moved.otherSides(), map[string]review.Finding{}
	for _, change := range changes {
		open[change.Path] = change
	}
	for _, f := range findings {
		findingAt[string(f.Path)] = f
	}
	for _, change := range changes {
		if _, undecided := open[change.Path]; !undecided || c.quit {
			continue
		}
		file := []git.Change{change}
		if other, renamed := open[otherSide[change.Path]]; renamed {
			file = append(file, other)
			delete(open, other.Path)
		}
		held := false
		for _, part := range file {
			if f, found := findingAt[part.Path]; found {
				fmt.Fprintf(c.Out, "%s  %s: %s\n", f.Level, untrusted.Name(part.Path), f.Reason)
				held = held || f.Level == review.Held
			}
		}
		if held && options.Caution != AcceptRisky {
			fmt.Fprintln(c.Out, "It is left out. With --accept-risky, you are asked about it.")
			continue
		}
		file, err = c.ofFile(file)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, file...)
	}
	slices.SortFunc(chosen, func(a, b git.Change) int { return strings.Compare(a.Path, b.Path) })
	if c.OnTerminal {
		err = t.run.RecordReading(func(r *store.Reading) { r.Saw(changes, func(path string) bool { return c.shown[path] }) })
	}
	if err != nil || len(chosen) == 0 {
		return nil, err
	}
	return chosen, t.relock(base)
}

// relock refuses to go on if the run's base is no longer the one that the person has seen.
func (t *Target) relock(seen string) error {
	if err := t.lock(); err != nil {
		return err
	}
	base, _, err := t.pending()
	if err == nil && base != seen {
		return failure.Hint(fmt.Errorf("nothing was applied, because another command has applied or undone a part of run %s meanwhile", t.run.ID), "apply it again")
	}
	return err
}

// ofFile returns what the person takes of one change, or of the two sides of a rename.
func (c *choice) ofFile(file []git.Change) ([]git.Change, error) {
	name := untrusted.Name(file[0].Path)
	hunks, err := review.Hunks(c.store, file[0])
	if err != nil {
		return nil, err
	}
	if len(hunks) < 2 {
		if err := c.diff.Only(git.Paths(file)...).WriteEscaped(c.Out, false, c.Colour); err != nil {
			return nil, err
		}
		for _, part := range file {
			c.shown[part.Path] = true
		}
		if answer, err := c.ask("Apply this change to " + name); err != nil || answer != "y" && answer != "a" {
			return nil, err
		}
		return file, nil
	}
	var taken []review.Hunk
	answer := ""
	for i, hunk := range hunks {
		if answer == "d" || answer == "q" {
			break
		}
		if err := review.Render(c.Out, bufio.NewReader(strings.NewReader(name+"\n"+hunk.UntrustedPatch)), c.Colour); err != nil {
			return nil, err
		}
		c.shown[file[0].Path] = i == len(hunks)-1
		if answer != "a" {
			answer, err = c.ask(fmt.Sprintf("Apply hunk %d of %d to %s", i+1, len(hunks), name))
			if err != nil {
				return nil, err
			}
		}
		if answer == "y" || answer == "a" {
			taken = append(taken, hunk)
		}
	}
	if len(taken) == 0 {
		return nil, nil
	}
	change, err := review.WithHunks(c.store, file[0], taken)
	return []git.Change{change}, err
}

// ask returns one of the letters in answerHelp.
func (c *choice) ask(question string) (string, error) {
	for {
		answer, err := c.Ask(c.ctx, question+" [y,n,a,d,q,?]? ")
		if err == io.EOF {
			answer = "q"
		} else if err != nil {
			return "", err
		}
		if slices.Contains([]string{"y", "yes", "n", "no", "a", "d", "q"}, answer) {
			c.quit = answer == "q"
			return answer[:1], nil
		}
		fmt.Fprintln(c.Out, answerHelp)
	}
}
