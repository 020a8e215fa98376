package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/lock"
	"qubicle/internal/xdg"
)

// Each pod has a record on this machine, from before it is made until it has been deleted. One
// that nobody has locked belongs to a caller that crashed, or that could not reach the cluster.

func recordsDir() string { return filepath.Join(xdg.State(), "pods") }

// abandonAfter keeps a cluster that no longer exists from slowing every run.
const abandonAfter = 30 * 24 * time.Hour

func (p *Pod) remember() error {
	text, err := json.Marshal(p)
	path := filepath.Join(recordsDir(), p.Name)
	err = errors.Join(err, os.MkdirAll(recordsDir(), 0o700), os.WriteFile(path+".new", text, 0o600))
	if err == nil {
		p.record, err = lock.Wait(path + ".new")
	}
	if err == nil { // only now can Sweep see it
		err = os.Rename(path+".new", path+".json")
	}
	if err != nil {
		return fmt.Errorf("cannot record the pod: %w", err)
	}
	return nil
}

// Delete deletes the pod. If that fails, a later Sweep tries again.
func (p *Pod) Delete() error {
	if p.record == nil {
		return nil
	}
	defer p.record.Close()
	_, err := p.request(context.Background(), nil, "delete", "pod", "--ignore-not-found", "--wait=false", "--", p.Name)
	if err != nil && !p.refused {
		return fmt.Errorf("cannot delete the pod %s: %w", p.Name, err)
	}
	return os.Remove(filepath.Join(recordsDir(), p.Name+".json"))
}

// Sweep deletes the pods that earlier runs have left, and returns how many it has deleted.
func Sweep() (int, error) {
	files, _ := filepath.Glob(filepath.Join(recordsDir(), "*.json"))
	var deleting errgroup.Group
	var count atomic.Int64
	deleting.SetLimit(8)
	for _, file := range files {
		deleting.Go(func() error {
			held, err := lock.Try(file)
			if err != nil {
				return nil //nolint:nilerr // the pod is in use
			}
			p := Pod{record: held}
			if info, err := held.Stat(); err != nil || time.Since(info.ModTime()) > abandonAfter || json.NewDecoder(held).Decode(&p) != nil {
				return errors.Join(os.Remove(file), held.Close())
			}
			if err := p.Delete(); err != nil {
				return err
			}
			count.Add(1)
			return nil
		})
	}
	err := deleting.Wait()
	return int(count.Load()), err
}
