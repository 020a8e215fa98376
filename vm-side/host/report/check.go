package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/escape"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/store"
)

// Doing says what the command of a live run is doing.
func (l Listing) Doing() string {
	return map[store.Activity]string{store.Working: "working", store.Waiting: "waiting for you", store.Approval: "waiting for approval"}[l.Activity]
}

// Verdict says in a word or two how the run's check has ended.
func (l Listing) Verdict() string {
	switch {
	case l.Checking:
		return "running"
	case l.Check == nil:
		return ""
	case l.Check.Passed && len(l.Check.ChangedTests) > 0:
		return "passed, tests changed"
	case l.Check.Passed:
		return "passed"
	case l.Check.Status == failure.Internal && l.Check.Problem != "":
		return "did not run"
	}
	return "failed"
}

// DescribeCheck names at most limit changed tests.
func (l Listing) DescribeCheck(limit int) (lines []string) {
	v := l.Check
	if v == nil {
		return nil
	}
	command := untrusted.Clip(untrusted.Shell(v.Command...), 200)
	switch {
	case v.Passed:
		lines = []string{"passed: " + command}
	case v.Problem != "":
		lines = []string{"failed: " + command + ": " + indented(v.Problem)}
	default:
		lines = []string{fmt.Sprintf("failed with status %d: %s; qubicle output --check %s shows why", v.Status, command, l.ID)}
	}
	var names []string
	for _, name := range v.ChangedTests[:min(len(v.ChangedTests), limit)] {
		names = append(names, untrusted.Name(name))
	}
	if len(v.ChangedTests) > limit {
		names = append(names, "…")
	}
	if len(names) > 0 {
		lines = append(lines, "the agent has changed tests or build files: "+strings.Join(names, ", "))
	}
	return lines
}

// LastLines returns the last lines of a program's output as plain text, without what it has written over.
func LastLines(untrustedOutput []byte, count int) []string {
	var text strings.Builder
	new(escape.Splitter).Split(untrustedOutput, func(p escape.Piece) {
		if p.Kind == escape.Character {
			text.WriteRune(p.Rune)
		}
	})
	if strings.TrimSpace(text.String()) == "" {
		return nil
	}
	lines := strings.Split(strings.TrimRight(text.String(), "\r\n"), "\n")
	lines = lines[max(0, len(lines)-count):]
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = untrusted.Text(untrusted.Clip(line[strings.LastIndexByte(line, '\r')+1:], 1000))
	}
	return lines
}

// Ranked sorts the listings of runs, which are attempts at one task. Those that have passed come first, and
// those that have failed or have changed nothing last. Among equals the smaller change wins.
func Ranked(listings []Listing, runs []*store.Run) []Listing {
	rank := func(l Listing) int {
		switch {
		case l.Files == 0 && l.Commits == 0:
			return 5
		case l.Check != nil && l.Check.Passed:
			return min(len(l.Check.ChangedTests), 1)
		case l.Check != nil:
			return 4
		case l.State == store.Running || l.ExitCode != nil && *l.ExitCode == 0:
			return 2
		}
		return 3
	}
	slices.SortStableFunc(listings, func(a, b Listing) int {
		return cmp.Or(rank(a)-rank(b), a.Insertions+a.Deletions-b.Insertions-b.Deletions, a.Files-b.Files)
	})
	trees, first := map[string]string{}, map[string]string{}
	for _, run := range runs {
		if run.Result != nil {
			trees[run.ID] = run.Result.Tree
		}
	}
	for i, l := range listings {
		if tree := trees[l.ID]; tree != "" {
			listings[i].SameAs, first[tree] = first[tree], cmp.Or(first[tree], l.Name, l.ID)
		}
	}
	return listings
}
