package harness

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// Compare times two pieces of work in turn, and reports the median of their
// ratios. A busy or slow machine then affects both alike.
func Compare(b *testing.B, rounds int, ours, theirs func()) {
	b.Helper()
	CompareAfter(b, rounds, func() {}, ours, theirs)
}

// CompareAfter is like Compare, and calls prepare, untimed, before each round.
func CompareAfter(b *testing.B, rounds int, prepare, ours, theirs func()) {
	b.Helper()
	timed := func(work func()) float64 {
		start := time.Now()
		work()
		return time.Since(start).Seconds()
	}
	var first, second, ratios []float64
	for range rounds {
		prepare()
		x, y := timed(ours), timed(theirs)
		first, second, ratios = append(first, x), append(second, y), append(ratios, x/y)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ratios), "ratio")
	b.ReportMetric(1000*median(first), "ms")
	b.ReportMetric(1000*median(second), "ms-beside")
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// DirectCommand runs a program with no shell around it.
func (w *World) DirectCommand(argv ...string) func() {
	program := strings.TrimSpace(w.Sh(`command -v "$1"`, argv[0]))
	return func() {
		cmd := exec.Command(program, argv[1:]...)
		cmd.Dir, cmd.Env = w.Path("project"), w.Env
		if err := cmd.Run(); err != nil {
			w.T.Fatalf("%q: %v", argv, err)
		}
	}
}
