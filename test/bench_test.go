package test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"qubicle/vm-side/sandbox"
)

// paired times two pieces of work in turn, and reports the median of their
// ratios. A busy or slow machine then affects both alike.
func paired(b *testing.B, rounds int, ours, theirs func()) {
	b.Helper()
	timed := func(work func()) float64 {
		start := time.Now()
		work()
		return time.Since(start).Seconds()
	}
	var first, second, ratios []float64
	for range rounds {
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

// goTrees makes the project a repository of that many copies of Go's source
// tree, each different from the others in every file.
func (w *world) goTrees(copies int) {
	cmd := w.command(`for i in $(seq "$1"); do
			cp -r "$(go env GOROOT)/src/." "src$i"; chmod -R u+w "src$i"
			test "$i" = 1 || find "src$i" -type f -exec sh -c 'for f; do echo "$0" >>"$f"; done' "$i" {} +
		done
		git init -q; git add .; git -c gc.auto=0 commit -qm all; git repack -adq --window=0; sync`, strconv.Itoa(copies))
	if out, err := cmd.CombinedOutput(); err != nil {
		w.t.Fatalf("%v: %s", err, out)
	}
}

// roundTrip changes one line and applies it, and returns the peak memory in MiB
// of the largest process, ours or git's.
func (w *world) roundTrip(layer string) float64 {
	out := w.sh(`/usr/bin/time -f %M qubicle run --layer "$1" --apply -- sh -c 'echo more >>src1/README.vendor' 2>&1 | tail -n 1`, layer)
	peak, err := strconv.ParseFloat(strings.TrimSpace(out), 64)
	if err != nil {
		w.t.Fatal(out)
	}
	return peak / 1024
}

func (w *world) copyAndRemove() { w.sh("cp -a . ../copy; rm -rf ../copy") }

func BenchmarkRoundTrip(b *testing.B) {
	w := newWorld(b)
	w.goTrees(1)
	for _, layer := range layers {
		b.Run(fmt.Sprintf("%s_beside_cp+rm", layer), func(b *testing.B) {
			var peak float64
			paired(b, 7, func() { peak = max(peak, w.roundTrip(layer)) }, w.copyAndRemove)
			b.ReportMetric(peak, "peak-MiB")
		})
	}
}

// direct runs a program with no shell around it.
func (w *world) direct(argv ...string) func() {
	program := strings.TrimSpace(w.sh(`command -v "$1"`, argv[0]))
	return func() {
		cmd := exec.Command(program, argv[1:]...)
		cmd.Dir, cmd.Env = w.path("project"), w.env
		if err := cmd.Run(); err != nil {
			w.t.Fatalf("%q: %v", argv, err)
		}
	}
}

func BenchmarkStartUp(b *testing.B) {
	w := newWorld(b)
	w.sh("git init -q; touch f")
	bare := w.direct("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true")
	b.Run("exec_beside_bwrap", func(b *testing.B) { paired(b, 301, w.direct("qubicle", "exec", "--", "true"), bare) })

	// What no tuning of ours can save: bubblewrap with our mounts, and one start of a Go program.
	var view sandbox.View
	view.Add(sandbox.Scratch, "", "/tmp")
	view.Add(sandbox.Scratch, "", w.path("home"))
	view.Add(sandbox.Writable, w.path("project"), w.path("project"))
	view.Add(sandbox.ReadOnly, w.path("project/.git"), w.path("project/.git"))
	walls, err := view.Command()
	must(b, err)
	withoutInit := slices.Replace(walls.Args, len(walls.Args)-2, len(walls.Args), "true")
	b.Run("mounts_beside_bwrap", func(b *testing.B) { paired(b, 301, w.direct(withoutInit...), bare) })
	b.Run("version_beside_bwrap", func(b *testing.B) { paired(b, 301, w.direct("qubicle", "--version"), bare) })
}

func BenchmarkTenTimesTheFiles(b *testing.B) {
	small, large := newWorld(b), newWorld(b)
	small.goTrees(1)
	large.goTrees(10)
	b.Run("beside_the_smaller_case", func(b *testing.B) {
		var peak float64
		paired(b, 3, func() { peak = max(peak, large.roundTrip("sandbox")) }, func() { small.roundTrip("sandbox") })
		b.ReportMetric(peak, "peak-MiB")
	})
	// The control: only the larger case may outgrow what the kernel keeps from the disk.
	b.Run("cp+rm_beside_its_smaller_case", func(b *testing.B) { paired(b, 3, large.copyAndRemove, small.copyAndRemove) })
}

// BenchmarkOtherSandboxes needs what make bench installs.
func BenchmarkOtherSandboxes(b *testing.B) {
	w := newWorld(b)
	w.withPodman()
	w.env = append(w.env, "PATH="+os.Getenv("QUBICLE_AGENTS")+"/node_modules/.bin:"+strings.TrimSpace(w.sh("git init -q; echo $PATH")))
	bare := w.direct("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true")
	for _, other := range [][]string{
		{"qubicle", "exec", "--", "true"},
		{"codex", "sandbox", "--", "true"},
		{"podman", "--runtime=runc", "run", "--rm", "--network=none", "--entrypoint=true", "tiny"},
		{"srt", "true"},
	} {
		b.Run(other[0]+"_beside_bwrap", func(b *testing.B) { paired(b, 21, w.direct(other...), bare) })
	}
}
