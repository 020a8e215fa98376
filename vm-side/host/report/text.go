package report

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// indented escapes a row's text, and keeps its further lines out of the column of labels.
func indented(text string) string {
	return strings.ReplaceAll(untrusted.Text(text), "\n", "\n        ")
}

func (r Report) String() string {
	var out strings.Builder
	for _, row := range [][2]string{
		{"run", r.ID}, {"name", r.Name}, {"after", r.Continues}, {"project", untrusted.Name(string(r.Project))},
		{"repo", nameIfAny(r.Repository)}, {"branch", nameIfAny(r.Follows)}, {"command", untrusted.Shell(r.Command...)}, {"started", r.Started.Local().Format(TimeLayout)},
		{"profile", r.Profile}, {"layer", r.isolation()}, {"borrow", store.DescribeBorrowed(r.Borrowed, math.MaxInt)}, {"sent", r.sent()}, {"state", r.Status()}, {"agent", r.Doing()},
		{"problem", indented(cmp.Or(r.Problem, r.Trouble))}, {"work", r.Summary()},
	} {
		if row[1] != "" {
			fmt.Fprintf(&out, "%-7s %s\n", row[0], row[1])
		}
	}
	for _, port := range r.Published {
		fmt.Fprintf(&out, "%-7s %d at http://%s/\n", "port", port.Guest, port.Address)
	}
	var files, checkpoints []string
	for _, c := range r.Checkpoints {
		line := fmt.Sprintf("%s@%-4d %s  %s", cmp.Or(r.Name, r.ID), c.Number, c.Time.Local().Format(time.DateTime), describeWork(c.Totals, c.Commits))
		if c.Final {
			line += " (final)"
		}
		checkpoints = append(checkpoints, line)
	}
	for _, c := range r.Changes {
		files = append(files, describeChange(c))
	}
	for _, section := range [][]string{files, r.Remarks(math.MaxInt), checkpoints} {
		if len(section) > 0 {
			out.WriteString("\n" + strings.Join(section, "\n") + "\n")
		}
	}
	return out.String()
}

func nameIfAny(name exact.String) string {
	if name == "" {
		return ""
	}
	return project.ShortName(name)
}

func describeChange(c review.FileStat) string {
	name, lines := untrusted.Name(string(c.Path)), fmt.Sprintf("+%d -%d", c.Insertions, c.Deletions)
	if c.From != "" {
		name = untrusted.Name(string(c.From)) + " -> " + name
	}
	if c.Binary {
		lines = "binary"
	}
	return fmt.Sprintf("%-8s %13s  %s", c.Status, lines, name)
}

func (l Listing) isolation() string {
	words := []string{l.Layer}
	if l.Image != "" {
		words = append(words, "image "+untrusted.Name(string(l.Image)))
	}
	if l.Devcontainer {
		words = append(words, "dev container")
	}
	if l.Boundary != "" {
		words = append(words, untrusted.Line(l.Boundary), "no bubblewrap")
	}
	switch {
	case l.NoSandbox:
		words = append(words, "no sandbox")
	case l.Landlock > 0:
		words = append(words, fmt.Sprintf("Landlock %d", l.Landlock))
	case l.ExitCode != nil && l.Layer != "import":
		words = append(words, "no Landlock")
	}
	if l.Limits != "" {
		words = append(words, "limits by "+l.Limits)
	}
	if l.Boundary == backend.SharedKernelPod {
		return strings.Join(words, ", ") + "; warning: only the node's own kernel confined the agent"
	}
	return strings.Join(words, ", ")
}

// TimeLayout is how times are shown.
const TimeLayout = "2006-01-02 15:04"

func (r Report) sent() string {
	if r.SentBytes == 0 {
		return ""
	}
	return config.Size(r.SentBytes).String()
}
