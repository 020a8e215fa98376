package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/sandbox"
)

// goTrees makes the project a repository of that many copies of Go's source
// tree, each different from the others in every file.
func goTrees(w *harness.World, copies int) {
	cmd := w.Command(`for i in $(seq "$1"); do
			cp -r "$(go env GOROOT)/src/." "src$i"; chmod -R u+w "src$i"
			test "$i" = 1 || find "src$i" -type f -exec sh -c 'for f; do echo "$0" >>"$f"; done' "$i" {} +
		done
		git init -q; git add .; git -c gc.auto=0 commit -qm all; git repack -adq --window=0; sync`, strconv.Itoa(copies))
	if out, err := cmd.CombinedOutput(); err != nil {
		w.T.Fatalf("%v: %s", err, out)
	}
}

// roundTrip changes one line and applies it, and returns the peak memory in MiB
// of the largest process, ours or git's.
func roundTrip(w *harness.World, layer string) float64 {
	out := w.Sh(`/usr/bin/time -f %M qubicle run --layer "$1" --apply -- sh -c 'echo more >>src1/README.vendor' 2>&1 | tail -n 1`, layer)
	peak, err := strconv.ParseFloat(strings.TrimSpace(out), 64)
	if err != nil {
		w.T.Fatal(out)
	}
	return peak / 1024
}

func copyAndRemove(w *harness.World) { w.Sh("cp -a . ../copy; rm -rf ../copy") }

func BenchmarkRoundTrip(b *testing.B) {
	w := harness.NewWorld(b)
	goTrees(w, 1)
	for _, layer := range harness.Layers {
		b.Run(fmt.Sprintf("%s_beside_cp+rm", layer), func(b *testing.B) {
			var peak float64
			harness.Compare(b, 7, func() { peak = max(peak, roundTrip(w, layer)) }, func() { copyAndRemove(w) })
			b.ReportMetric(peak, "peak-MiB")
		})
	}
}

func BenchmarkStartUp(b *testing.B) {
	w := harness.NewWorld(b)
	w.Sh("git init -q; touch f")
	bare := w.DirectCommand("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true")

	// What no tuning of ours can save: bubblewrap with our mounts, and one start of a Go program.
	var view sandbox.View
	view.Add(sandbox.Scratch, "", "/tmp")
	view.Add(sandbox.Scratch, "", w.Path("home"))
	view.Add(sandbox.Writable, w.Path("project"), w.Path("project"))
	view.Add(sandbox.ReadOnly, w.Path("project/.git"), w.Path("project/.git"))
	bwrap, err := view.Command()
	harness.Must(b, err)
	withoutInit := slices.Replace(bwrap.Args, slices.Index(bwrap.Args, "--chdir")+2, len(bwrap.Args), "true")
	b.Run("mounts_beside_bwrap", func(b *testing.B) { harness.Compare(b, 301, w.DirectCommand(withoutInit...), bare) })
	b.Run("version_beside_bwrap", func(b *testing.B) { harness.Compare(b, 301, w.DirectCommand("qubicle", "--version"), bare) })
}

func BenchmarkTenTimesTheFiles(b *testing.B) {
	small, large := harness.NewWorld(b), harness.NewWorld(b)
	goTrees(small, 1)
	goTrees(large, 10)
	b.Run("beside_the_smaller_case", func(b *testing.B) {
		var peak float64
		harness.Compare(b, 3, func() { peak = max(peak, roundTrip(large, "sandbox")) }, func() { roundTrip(small, "sandbox") })
		b.ReportMetric(peak, "peak-MiB")
	})
	// The control: only the larger case may outgrow what the kernel keeps from the disk.
	b.Run("cp+rm_beside_its_smaller_case", func(b *testing.B) {
		harness.Compare(b, 3, func() { copyAndRemove(large) }, func() { copyAndRemove(small) })
	})
}
