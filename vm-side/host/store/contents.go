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
	"qubicle/vm-side/shelf"
)

// maxSharedPacks keeps git's look-ups quick.
const maxSharedPacks = 48

// maxRepeated is how many bytes a run stores without looking whether the run before has them.
const maxRepeated = 256 << 10

// StoreSent stores what was sent. The packs of the project's previous run are shared
// through hard links, and only what they lack is added. So every run stands
// alone, dropping one needs no garbage collection, and none costs a full copy.
func (r *Live) StoreSent(ctx context.Context, bundle *project.Bundle) error {
	sent, err := r.createStore(ctx, sentName)
	if err != nil {
		return err
	}
	packs, err := bundle.Store.Packs()
	if err != nil {
		return err
	}
	from := bundle.Store.PackDir()
	var shared []string
	if !bundle.Linked {
		shared = r.sharePacks(ctx, sent, from, packs)
	}
	lacking := slices.DeleteFunc(packs, func(pack string) bool { return slices.Contains(shared, pack) })
	if shared != nil && git.PackSize(from, lacking) > maxRepeated {
		err = git.CopyAll(sent, bundle.Store)
	} else {
		err = git.LinkPacks(from, sent.PackDir(), lacking)
	}
	if err != nil {
		return err
	}
	return flush(sent.PackDir(), shared...)
}

// sharePacks links and returns packs of an earlier run, which that has put on disk. If the run has nearly all of own, the packs in
// the folder dir, it takes only those. Otherwise it takes all, unless they have grown to twice what a fresh start costs.
func (r *Live) sharePacks(ctx context.Context, sent git.Store, dir string, own []string) []string {
	fresh := git.PackSize(dir, own)
	if fresh <= maxRepeated {
		return nil
	}
	for _, info := range shelf.NewestFirst(root()) {
		other, err := open(info.Name()) // any readable one will do
		if err != nil || other.Project != r.Project || other.ID == r.ID || other.IsCommand() || other.Result == nil || other.objectFormat() != r.objectFormat() {
			continue
		}
		theirs := git.OpenStore(ctx, filepath.Join(other.dir, sentName), other.objectFormat())
		packs, err := theirs.Packs()
		common := slices.DeleteFunc(slices.Clone(packs), func(pack string) bool { return !slices.Contains(own, pack) })
		if fresh-git.PackSize(dir, common) <= maxRepeated { // each pack costs every git some time
			packs = common
		}
		if err != nil || len(packs) > maxSharedPacks || git.PackSize(theirs.PackDir(), packs) > 2*fresh || git.LinkPacks(theirs.PackDir(), sent.PackDir(), packs) != nil {
			return nil
		}
		return packs
	}
	return nil
}

// flush puts dir and its files on disk, except for the content of some packs.
func flush(dir string, except ...string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if pack, _, _ := strings.Cut(entry.Name(), "."); !slices.Contains(except, pack) {
			err = errors.Join(err, flushOne(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, flushOne(dir))
}

func flushOne(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Receive takes work through the quarantine into a new store, and makes that the
// run's result. Until it has passed, the previous checkpoint stays the newest.
// The guest started from the commit start.
func (r *Live) Receive(ctx context.Context, untrustedWork io.Reader, start string, limits runproto.Limits, checkpoint bool, ahead quarantine.Ahead) error {
	return r.addResult(ctx, limits, checkpoint, func(store git.Store) (quarantine.Work, error) {
		receiver := quarantine.Receiver{Store: store, Sent: r.SentStore(ctx), Start: start, Limits: limits, Ahead: ahead}
		for sync := range len(r.Syncs) + 1 {
			receiver.Users = append(receiver.Users, r.snapshot(sync).Describe(r.Sent))
		}
		return receiver.Receive(ctx, untrustedWork)
	})
}

// Adopt makes work that has been checked, and whose objects the sent store has, the run's result.
func (r *Live) Adopt(ctx context.Context, work quarantine.Work, limits runproto.Limits) error {
	return r.addResult(ctx, limits, false, func(git.Store) (quarantine.Work, error) { return work, nil })
}

func (r *Live) addResult(ctx context.Context, limits runproto.Limits, checkpoint bool, fill func(git.Store) (quarantine.Work, error)) error {
	previous, history := r.Result, r.Checkpoints
	name := fmt.Sprintf("%s%d", resultPrefix, time.Now().UnixMicro())
	store, err := r.createStore(ctx, name)
	var work quarantine.Work
	if err == nil {
		work, err = fill(store)
	}
	if err == nil && work.Notes != nil {
		err, work.Notes = r.write(filepath.Join(name, notesName), work.Notes), nil
	}
	result := &Result{Work: work, Store: name, Received: time.Now(), Checkpoint: checkpoint}
	if sent := r.snapshot(work.Sync); sent.Unmerged != nil && work.Head != "" && work.Merging != sent.Head {
		result.Aborted = !store.IsAncestor(sent.Head, work.Head)
	}
	base := r.Sent.Tree
	if work.Sync > 0 || result.Aborted {
		base = r.snapshotOf(result).Tree
	}
	var stats []review.FileStat
	if err == nil && work.Tree != base {
		stats, err = review.Stat(store, base, work.Tree)
	}
	if err == nil && previous != nil {
		err = store.ShareWith(r.openStore(ctx, previous.Store))
	}
	if err == nil {
		result.Totals = review.Sum(stats)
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

// AddSync records a newer snapshot, whose objects the sent store has, and returns its number.
func (r *Live) AddSync(ctx context.Context, snapshot Snapshot) (int, error) {
	sent := r.SentStore(ctx)
	if err := errors.Join(flush(sent.PackDir()), git.AddShallow(sent.Dir, snapshot.Shallow)); err != nil {
		return 0, err
	}
	r.Syncs = append(r.Syncs, snapshot)
	return len(r.Syncs), r.Save()
}
