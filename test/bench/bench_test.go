package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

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

const oneLine = "echo more >>src1/README.vendor"

// roundTrip changes one line and applies it.
func roundTrip(w *harness.World, layer string) func() {
	return w.DirectCommand("qubicle", "run", "--layer", layer, "--apply", "--", "sh", "-c", oneLine)
}

// peakOfRoundTrip returns the memory of its largest process, in MiB.
func peakOfRoundTrip(w *harness.World, layer string) float64 {
	out := w.Sh(`/usr/bin/time -f %M qubicle run --layer "$1" --apply -- sh -c "$2" 2>&1 | tail -n 1`, layer, oneLine)
	peak, err := strconv.ParseFloat(strings.TrimSpace(out), 64)
	if err != nil {
		w.T.Fatal(out)
	}
	return peak / 1024
}

// compareWithStatus times a run that changes nothing, after another one.
func compareWithStatus(b *testing.B, w *harness.World, rounds int) (status func()) {
	w.Sh("sleep 2; git status -s; qubicle run -- true; qubicle run -- true; sync")
	status = w.DirectCommand("git", "status")
	b.Run("repeat_run_beside_git_status", func(b *testing.B) {
		harness.Compare(b, rounds, w.DirectCommand("qubicle", "run", "--", "true"), status)
	})
	return status
}

func BenchmarkRun(b *testing.B) {
	w := harness.NewWorld(b)
	goTrees(w, 1)
	status := compareWithStatus(b, w, 41)
	b.Run("ten_live_runs_on_disk", func(b *testing.B) {
		size := func(paths string) float64 {
			kib, err := strconv.ParseFloat(strings.Fields(w.Sh("du -skc " + paths + " 2>/dev/null | tail -n 1; true"))[0], 64)
			harness.Must(b, err)
			return kib
		}
		start := time.Now()
		w.Sh("qubicle run -d --name ten --count 10 -- sleep 600")
		b.ReportMetric(time.Since(start).Seconds(), "s-to-start")
		b.ReportMetric(size("~/.local/state/qubicle ~/.cache $TMPDIR")/size("."), "ratio")
		w.Sh("qubicle stop ten")
	})
	worktree := func() { w.Sh("git worktree add -q --detach ../tree") }
	// The search of the system belongs to the machine, and is measured with exec.
	forget := func() {
		w.Sh("qubicle drop --caches; rm -rf ../tree ~/.cache/qubicle/hashes; git worktree prune; sync")
	}
	b.Run("first_run_beside_git_worktree_add", func(b *testing.B) {
		harness.CompareAfter(b, 5, forget, w.DirectCommand("qubicle", "run", "--", "true"), worktree)
	})
	w.Sh("sync") // so that the next rows do not wait for those checkouts to reach the disk
	for _, layer := range harness.Layers {
		b.Run(fmt.Sprintf("%s_round_trip_beside_git_status", layer), func(b *testing.B) {
			harness.Compare(b, 41, roundTrip(w, layer), status)
			b.ReportMetric(peakOfRoundTrip(w, layer), "peak-MiB")
		})
	}
	// What a run costs whatever the project's size.
	small := harness.NewWorld(b)
	small.Sh("git init -q; mkdir src1; touch src1/README.vendor other; git add .; git commit -qm all; qubicle run -- true")
	b.Run("run_of_two_files_beside_git_status", func(b *testing.B) {
		harness.Compare(b, 21, small.DirectCommand("qubicle", "run", "--", "true"), status)
	})
	b.Run("round_trip_of_two_files_beside_git_status", func(b *testing.B) {
		harness.Compare(b, 21, roundTrip(small, "sandbox"), status)
	})
	w.WithOverlayStorage()
	w.WithPodman()
	w.Image("small", "true")
	b.Run("repeat_run_in_an_image_beside_worktree+podman", func(b *testing.B) {
		harness.Compare(b, 5, w.DirectCommand("qubicle", "run", "--image", "small", "--", "true"), func() {
			w.Sh(`git worktree add -q --detach ../peer; podman --runtime=runc run --rm --network=none -v $PWD/../peer:/work small true
				git -C ../peer status -s; git worktree remove ../peer`)
		})
	})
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
	w := harness.NewWorld(b)
	goTrees(w, 10)
	compareWithStatus(b, w, 5)
}
