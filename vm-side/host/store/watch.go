package store

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/lock"
	"qubicle/vm-side/host/inotify"
)

// killedPoll is how often Watch looks for a process that was killed, which raises no event.
const killedPoll = 3 * time.Second

// Watch calls changed with all runs, newest first, and again whenever one of them or the entries of
// a folder in also have changed. It returns when ctx ends. A run that has not changed is the same *Run as before.
func Watch(ctx context.Context, changed func([]*Run), also ...string) error {
	const everyRun, other = "/", "/other"
	watcher := inotify.New[string]()
	defer watcher.Close()
	for i, dir := range append([]string{root()}, also...) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		watcher.Add(dir, map[bool]string{true: everyRun, false: other}[i == 0])
	}
	runs, due := map[string]*Run{}, map[string]bool{}
	all := func() {
		names, _ := ids() // the folder was just made
		for _, id := range slices.AppendSeq(names, maps.Keys(runs)) {
			due[id] = true
		}
		due[other] = true
	}
	all()
	for polled := time.Now(); ctx.Err() == nil; {
		if len(due) > 0 {
			for id := range due {
				if id != other && !isCommand(id) && !strings.HasSuffix(id, droppedSuffix) {
					watcher.Add(filepath.Join(root(), id), id)
					reopen(runs, id)
				}
			}
			clear(due)
			changed(slices.SortedFunc(maps.Values(runs), newestFirst))
			time.Sleep(50 * time.Millisecond) // in which the next changes gather
		}
		watcher.Wait(killedPoll)
		if watcher.IsBlind.Load() {
			all()
		}
		watcher.Read(all, func(at, name string, _ bool) {
			if at == everyRun {
				at = name
			}
			due[at] = true
		})
		if time.Since(polled) < killedPoll {
			continue
		}
		polled = time.Now()
		for id, r := range runs {
			if r.State == Running && !lock.Held(r.dir) || r.Checking && !lock.Held(filepath.Join(r.dir, checkingName)) {
				due[id] = true
			}
		}
	}
	return nil
}

func reopen(runs map[string]*Run, id string) {
	if r, err := open(id); err == nil {
		runs[id] = r
	} else if errors.Is(err, fs.ErrNotExist) {
		delete(runs, id)
	}
}
