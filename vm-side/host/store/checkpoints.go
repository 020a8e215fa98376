package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
)

// maxCheckpoints are kept besides the newest result.
const maxCheckpoints = 32

// keptName is the archive of kept state, in the folder of a result's store.
const keptName = "kept"

// Results returns the checkpoints and then Result, if there is one.
func (r *Record) Results() []*Result {
	if r.Result == nil || slices.Contains(r.Checkpoints, r.Result) {
		return r.Checkpoints
	}
	return append(slices.Clip(r.Checkpoints), r.Result)
}

func (r *Record) hasStore(name string) bool {
	return slices.ContainsFunc(r.Results(), func(result *Result) bool { return result.Store == name })
}

// Select makes checkpoint number the run's Result. Zero changes nothing.
func (r *Run) Select(number int) error {
	if number == 0 {
		return nil
	}
	all := r.Results()
	i := slices.IndexFunc(all, func(result *Result) bool { return result.Number == number })
	if i < 0 {
		return failure.Hint(fmt.Errorf("run %s has no checkpoint %d", r.ID, number),
			"qubicle show %s lists those that it has; older ones are thinned out", r.ID)
	}
	r.Selected, r.Result, r.Checkpoints = number, all[i], all
	return nil
}

// add makes result the newest, and thins out the checkpoints before it.
func (r *Run) add(result *Result, maxSize int64) {
	previous := r.Result
	r.Result, result.Number = result, 1
	switch {
	case previous == nil:
		return
	case reflect.DeepEqual(previous.Work, result.Work) || !result.Checkpoint && sameState(previous, result):
		result.Number = previous.Number
		return
	}
	result.Number = previous.Number + 1
	r.Checkpoints = append(slices.Clone(r.Checkpoints), previous)
	for len(r.Checkpoints) > maxCheckpoints || len(r.Checkpoints) > 0 && r.checkpointBytes() > maxSize {
		i := leastNeeded(r.Started, r.Checkpoints, result.Received, cmp.Or(r.ownReading(), &Reading{}).Checkpoint)
		if i < 0 {
			break
		}
		r.Checkpoints = slices.Delete(r.Checkpoints, i, i+1)
	}
}

func sameState(a, b *Result) bool {
	return a.Tree == b.Tree && a.Head == b.Head && a.Sync == b.Sync && slices.Equal(a.Refs, b.Refs)
}

// leastNeeded returns the checkpoint whose removal leaves the smallest gap for its
// age. Gaps then grow with the square root of their age, so that a run of eight
// hours keeps a checkpoint for about every half hour of its beginning. The checkpoint
// that a person has read stays, so that they can apply it. If there is no other, it returns -1.
func leastNeeded(started time.Time, checkpoints []*Result, now time.Time, shown int) int {
	times := []time.Time{started}
	for _, checkpoint := range checkpoints {
		times = append(times, checkpoint.Received)
	}
	times = append(times, now)
	cost := func(i int) float64 {
		return times[i+2].Sub(times[i]).Seconds() / math.Sqrt(1+max(now.Sub(times[i+1]).Seconds(), 0))
	}
	least := -1
	for i, checkpoint := range checkpoints {
		if checkpoint.Number != shown && (least < 0 || cost(i) < cost(least)) {
			least = i
		}
	}
	return least
}

// checkpointBytes counts a file that several checkpoints share once.
func (r *Run) checkpointBytes() (total int64) {
	counted := map[uint64]bool{}
	for _, checkpoint := range r.Checkpoints {
		files, _ := filepath.Glob(filepath.Join(r.dir, checkpoint.Store, "objects/pack/*"))
		for _, file := range append(files, filepath.Join(r.dir, checkpoint.Store, keptName)) {
			var stat unix.Stat_t
			if unix.Stat(file, &stat) == nil && !counted[stat.Ino] {
				total, counted[stat.Ino] = total+stat.Size, true
			}
		}
	}
	return total
}

// KeptFile returns the archive of kept state that belongs to Result, or "".
func (r *Run) KeptFile() string {
	if r.Result == nil || !r.Result.Kept {
		return ""
	}
	return filepath.Join(r.dir, r.Result.Store, keptName)
}

// ReceiveKept stores the guest's kept state with Result. The host never unpacks it.
func (r *Live) ReceiveKept(untrustedArchive io.Reader) error {
	if r.Result == nil {
		return errors.New("there is no checkpoint to store it with")
	}
	temporary := filepath.Join(r.dir, keptName+".new")
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temporary)
	n, err := io.Copy(f, io.LimitReader(untrustedArchive, runproto.MaxKept+1))
	if n > runproto.MaxKept {
		f.Close()
		return fmt.Errorf("it is larger than %s", config.Size(runproto.MaxKept))
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(temporary, filepath.Join(r.dir, r.Result.Store, keptName)); err != nil || r.Result.Kept {
		return err
	}
	r.Result.Kept = true
	return r.Save()
}
