package project

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/shelf"
)

// manyObjects is the number of objects or files from which it is quicker to share them between runs than to write them again.
const manyObjects = 256

// isLarge reports whether a store has manyObjects. An object takes 28 bytes or more of an index, after its table of 1 KiB.
func isLarge(store git.Store) bool {
	packs, _ := store.Packs() // whoever reads them reports the error
	objects := int64(0)
	for _, pack := range packs {
		if info, err := os.Stat(filepath.Join(store.PackDir(), pack+".idx")); err == nil {
			objects += (info.Size() - 1024) / 28
		}
	}
	return objects >= manyObjects
}

// shelved calls add, which adds packs to the store. If it has done so for the same key before, those packs are linked instead.
// add reports whether its outcome holds for the key.
func (p Project) shelved(store git.Store, kind, key string, add func() (string, bool, error)) (string, error) {
	s := shelf.Shelf{Kind: kind, Project: p.Root}
	earlier := git.Store{Dir: s.Path(key)}
	if held := shelf.Hold(earlier.Dir); held != nil {
		defer held.Close()
		packs, listErr := earlier.Packs()
		saved, readErr := os.ReadFile(filepath.Join(earlier.Dir, "result"))
		if errors.Join(listErr, readErr) == nil && git.LinkPacks(earlier.PackDir(), store.PackDir(), packs) == nil {
			return string(saved), nil
		}
	}
	before, _ := store.Packs() // add reports the error
	result, holds, err := add()
	if err != nil || !holds || !isLarge(store) {
		return result, err
	}
	held, _ := s.Add(key, func(dir string) error { // a failure only costs time
		packs, err := store.Packs()
		to := git.Store{Dir: dir}.PackDir()
		packs = slices.DeleteFunc(packs, func(pack string) bool { return slices.Contains(before, pack) })
		return errors.Join(err, os.MkdirAll(to, 0o700), git.LinkPacks(store.PackDir(), to, packs), os.WriteFile(filepath.Join(dir, "result"), []byte(result), 0o600))
	})
	held.Close()
	return result, nil
}

// Lend links the packs into the new folder dir, as runproto.Request.Packs has them, and Send then leaves them out.
// It reports false if that would save nothing.
func (b *Bundle) Lend(dir string, borrows bool) (bool, error) {
	if !borrows && !isLarge(b.Store) {
		return false, nil
	}
	packs, err := b.Store.Packs()
	to := filepath.Join(dir, runproto.PackFolder)
	b.isLent = true
	return true, errors.Join(err, os.MkdirAll(to, 0o755), git.LinkPacks(b.Store.PackDir(), to, packs))
}
