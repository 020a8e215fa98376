package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/review"
)

// maxSharedPacks keeps git's look-ups quick.
const maxSharedPacks = 48

// StoreSent stores what was sent. The packs of the project's previous run are shared
// through hard links, and only what they lack is added. So every run stands
// alone, dropping one needs no garbage collection, and none costs a full copy.
func (r *Live) StoreSent(ctx context.Context, bundle *project.Bundle) error {
	sent, err := r.createStore(ctx, sentName)
	if err != nil {
		return err
	}
	if !bundle.Linked && r.sharePacks(ctx, sent, bundle.Size()) {
		err = addMissing(sent, bundle.Store)
	} else {
		var packs []string
		packs, err = bundle.Store.Packs()
		if err == nil {
			err = git.LinkPacks(bundle.Store.PackDir(), sent.PackDir(), packs)
		}
	}
	if err != nil {
		return err
	}
	return flush(sent.PackDir())
}

func (r *Run) createStore(ctx context.Context, name string) (git.Store, error) {
	store, err := git.CreateStore(ctx, filepath.Join(r.dir, name), r.objectFormat())
	if err == nil {
		err = git.WriteShallow(store.Dir, r.Sent.Shallow)
	}
	return store, err
}

// sharePacks links the packs of an earlier run, unless they have grown to twice
// what a fresh start costs.
func (r *Live) sharePacks(ctx context.Context, sent git.Store, fresh int64) bool {
	earlier, _, _ := List(string(r.Project)) // any readable one will do
	for _, other := range earlier {
		if other.ID == r.ID || other.Result == nil || other.objectFormat() != r.objectFormat() {
			continue
		}
		theirs := git.OpenStore(ctx, filepath.Join(other.dir, sentName), other.objectFormat())
		packs, err := theirs.Packs()
		if err != nil || len(packs) > maxSharedPacks || git.PackSize(theirs.PackDir(), packs) > 2*fresh {
			return false
		}
		return git.LinkPacks(theirs.PackDir(), sent.PackDir(), packs) == nil
	}
	return false
}

func addMissing(sent, bundle git.Store) error {
	ids, listed := io.Pipe()
	defer ids.Close()
	go func() {
		listed.CloseWithError(bundle.Run(nil, listed, "cat-file", "--batch-all-objects", "--unordered", "--buffer", "--batch-check=%(objectname)"))
	}()
	missing, err := sent.Missing(ids)
	if err != nil || len(missing) == 0 {
		return err
	}
	return sent.Borrowing(bundle.Objects()).Run(git.Terminated(missing, '\n'), nil,
		"pack-objects", "--quiet", "--window=0", "--delta-base-offset", filepath.Join(sent.PackDir(), "pack"))
}

// flush puts the files of dir on disk.
func flush(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return err
}

// Receive takes work through the quarantine into a new store, and makes that the
// run's result. Until it has passed, the previous checkpoint stays the newest.
// The guest started from the commit start.
func (r *Live) Receive(ctx context.Context, untrustedWork io.Reader, start string, limits runproto.Limits, checkpoint bool) error {
	previous, history := r.Result, r.Checkpoints
	name := fmt.Sprintf("%s%d", resultPrefix, time.Now().UnixMicro())
	store, err := r.createStore(ctx, name)
	if err == nil {
		err = os.Mkdir(filepath.Join(store.Objects(), "info"), 0o777)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(store.Objects(), "info/alternates"), []byte("../../"+sentName+"/objects\n"), 0o666)
	}
	var work quarantine.Work
	if err == nil {
		sent := git.OpenStore(ctx, filepath.Join(r.dir, sentName), r.objectFormat())
		work, err = quarantine.Receiver{Store: store, Sent: sent, Head: r.Sent.Head, Start: start, Limits: limits}.Receive(ctx, untrustedWork)
	}
	if err == nil && work.Base != "" && !slices.Contains(r.Bases, work.Base) {
		err = errors.New("it is based on a tree that was never sent")
	}
	var stats []review.FileStat
	if base := cmp.Or(work.Base, r.Sent.Tree); err == nil && work.Tree != base {
		stats, err = review.Stat(store, base, work.Tree)
	}
	if err == nil {
		result := &Result{Work: work, Totals: review.Sum(stats), Store: name, Received: time.Now(), Checkpoint: checkpoint}
		// Until newer kept state arrives, the last one goes with the result.
		if kept := cmp.Or(r.KeptFile(), r.InitialKept); kept != "" {
			result.Kept = os.Link(kept, filepath.Join(store.Dir, keptName)) == nil
		}
		r.add(result, limits.Size)
		err = r.Save()
	}
	if err != nil {
		r.Result, r.Checkpoints = previous, history
		return errors.Join(err, os.RemoveAll(store.Dir))
	}
	r.removeUnnamed(func(name string) bool { return strings.HasPrefix(name, resultPrefix) })
	return nil
}
