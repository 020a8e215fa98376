package store

import (
	"os"
	"strconv"
	"testing"
	"time"

	"qubicle/vm-side/host/quarantine"
)

func TestANightOfCheckpointsKeepsOneForEveryHour(t *testing.T) {
	start := time.Date(2026, 1, 1, 22, 0, 0, 0, time.UTC)
	r := &Run{dir: t.TempDir()}
	r.Started = start
	const interval, count = 30 * time.Second, 10 * 120
	const shown = 500
	if err := os.WriteFile(r.dir+"/"+shownName, []byte(strconv.Itoa(shown)), 0o600); err != nil {
		t.Fatal(err)
	}
	for i := 1; i <= count; i++ {
		r.add(&Result{Work: quarantine.Work{Tree: strconv.Itoa(i)}, Received: start.Add(time.Duration(i) * interval), Checkpoint: true}, 1<<30)
	}
	if len(r.Checkpoints) != maxCheckpoints || r.Result.Number != count {
		t.Fatalf("%d checkpoints before number %d", len(r.Checkpoints), r.Result.Number)
	}
	if err := r.Select(shown); err != nil {
		t.Fatal(err)
	}
	previous := start
	for _, result := range r.Results() {
		longest := time.Hour
		if start.Add(count*interval).Sub(result.Received) < 10*time.Minute {
			longest = 10 * time.Minute
		}
		if gap := result.Received.Sub(previous); gap > longest || result.Tree != strconv.Itoa(result.Number) {
			t.Errorf("checkpoint %d has the tree %s, and comes %s after the one before", result.Number, result.Tree, gap)
		}
		previous = result.Received
	}
}
