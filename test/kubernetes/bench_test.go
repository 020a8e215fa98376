//go:build engines

package kubernetes

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"qubicle/test/harness"
)

// BenchmarkManyRuns starts 50 runs and 10. A ratio of 5 means that the cost grows as their number does.
func BenchmarkManyRuns(b *testing.B) {
	c := newCluster(b)
	w := c.user(b, "connect_timeout = \"10m\"", "")
	w.Sh(`cp -r "$1"/src/{net,crypto,go} .; chmod -R u+w .; git init -q; git add .; git commit -qm all`, strings.TrimSpace(c.w.Sh("$1 env GOROOT", goProgram)))
	measure := func(count int) (seconds, mebibytes, packs float64) {
		start := time.Now()
		if out, err := w.Command("qubicle run -d --count $1 --name many -- sleep 3600", strconv.Itoa(count)).CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
		seconds = time.Since(start).Seconds()
		for _, holder := range w.Holders() {
			mebibytes += proportionalMemory(holder)
			for child := range harness.Descendants(holder) {
				mebibytes += proportionalMemory(child)
			}
		}
		_, _ = fmt.Sscan(w.Sh(`stat -c %i "$RUNS"/*/sent/objects/pack/*.pack | sort -u | wc -l`), &packs)
		harness.Must(b, w.Command("qubicle stop many; qubicle drop many").Run())
		harness.Eventually(b, func() bool { return len(w.Holders()) == 0 }, "the end of the holders")
		return seconds, mebibytes, packs
	}
	b.Run("50_beside_10", func(b *testing.B) {
		fewSeconds, fewMemory, fewPacks := measure(10)
		seconds, memory, packs := measure(50)
		for unit, value := range map[string]float64{
			"ns/op": 0, "start-ratio": seconds / fewSeconds, "memory-ratio": memory / fewMemory, "packs-ratio": packs / fewPacks, "s": seconds, "MiB-a-run": memory / 50,
		} {
			b.ReportMetric(value, unit)
		}
	})
}

var goProgram, _ = exec.LookPath("go")

// proportionalMemory counts a page that processes share as a part for each.
func proportionalMemory(pid int) (mebibytes float64) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	_, rest, _ := strings.Cut(string(text), "\nPss:")
	_, _ = fmt.Sscan(rest, &mebibytes)
	return mebibytes / 1024
}
