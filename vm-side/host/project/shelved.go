package project

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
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

// shelvedHistory calls pack, which adds packs to the store. If it has done so for the same key before, those packs are linked instead.
func (p Project) shelvedHistory(store git.Store, key string, pack func() error) error {
	s := shelf.Shelf{Kind: "histories", Project: p.Root}
	if held := shelf.Hold(s.Path(key)); held != nil {
		defer held.Close()
		shelf.MarkUsed(s.Path(key))
		if linkPacks(s.Path(key), store.Dir, nil) == nil {
			return nil
		}
	}
	before, _ := store.Packs() // pack reports the error
	if err := pack(); err != nil || !isLarge(store) {
		return err
	}
	held, _ := s.Add(key, func(dir string) error { return linkPacks(store.Dir, dir, before) }) // a failure only costs time
	held.Close()
	return nil
}

// linkPacks gives the store in one folder those of another, with some exceptions.
func linkPacks(from, to string, except []string) error {
	from, to = git.Store{Dir: from}.PackDir(), git.Store{Dir: to}.PackDir()
	packs, err := git.PacksIn(from)
	packs = slices.DeleteFunc(packs, func(pack string) bool { return slices.Contains(except, pack) })
	return errors.Join(err, os.MkdirAll(to, 0o700), git.LinkPacks(from, to, packs))
}

// snapshot adds the files to a store that has only the history, and returns their tree. It starts from
// the last snapshot on that history, and takes nothing from there that the new tree does not hold.
func (p Project) snapshot(store git.Store, found *snapshot.Listing) (string, error) {
	history, err := store.Packs()
	if err != nil {
		return "", err
	}
	s, key := shelf.Shelf{Kind: "snapshots", Project: p.Root}, fmt.Sprintln(history, store.Format)
	earlier, from, held := findSnapshot(s, key)
	defer held.Close()
	now, err := found.SnapshotSince(store, earlier, from.Objects())
	_, isGits := errors.AsType[*git.Error](err)
	switch {
	case err != nil && (!isGits || !now.IsEdit):
		return "", err
	case err != nil:
	case !now.IsEdit:
		p.saveHashes(found.Folder)
		err = packLoose(store) // trees that the history lacks were written loose
	case now.Tree == earlier.Tree:
		err = linkPacks(from.Dir, store.Dir, nil)
	default:
		err = packBorrowed(store, from, now.Tree)
	}
	if err != nil && now.IsEdit {
		return "", failure.Hint(fmt.Errorf("cannot build on the project's last snapshot: %w", err), "if the disk has room, qubicle drop --caches makes a new one")
	}
	if err == nil && now.IsBetter && found.Files >= manyObjects {
		held, _ := s.Add(rand.Text(), func(dir string) error { // a failure only costs time
			return errors.Join(linkPacks(store.Dir, dir, history), os.WriteFile(dir+"/list", slices.Concat([]byte(key+now.Tree+"\n"), now.List), 0o600))
		})
		held.Close()
	}
	return now.Tree, err
}

// findSnapshot holds the newest snapshot whose list begins with key, if there is one.
func findSnapshot(s shelf.Shelf, key string) (snapshot.Stamped, git.Store, *os.File) {
	for _, dir := range s.Paths() {
		saved, _ := os.ReadFile(dir + "/list") // it may just have been deleted
		if saved, isFound := bytes.CutPrefix(saved, []byte(key)); isFound {
			if held := shelf.Hold(dir); held != nil {
				shelf.MarkUsed(dir)
				tree, list, _ := bytes.Cut(saved, []byte("\n"))
				return snapshot.Stamped{Tree: string(tree), List: list}, git.Store{Dir: dir}, held
			}
		}
	}
	return snapshot.Stamped{}, git.Store{}, nil
}

// packBorrowed copies the objects of tree that only the store from has.
func packBorrowed(store, from git.Store, tree string) error {
	if theirs, err := from.Packs(); err != nil || len(theirs) == 0 {
		return err
	}
	own, err := store.Packs()
	args := []string{"pack-objects", "--quiet", "--revs", "--non-empty", "--window=0", filepath.Join(store.PackDir(), "pack")}
	for _, pack := range own {
		args = append(args, "--keep-pack="+pack+".pack")
	}
	return errors.Join(err, store.Borrowing(from.Objects()).Run(strings.NewReader(tree+"\n"), nil, args...))
}

func packLoose(store git.Store) error {
	var loose []string
	dirs, err := os.ReadDir(store.Objects())
	for _, dir := range dirs {
		if len(dir.Name()) != 2 {
			continue
		}
		objects, err := os.ReadDir(filepath.Join(store.Objects(), dir.Name()))
		if err != nil {
			return err
		}
		for _, object := range objects {
			loose = append(loose, dir.Name()+object.Name())
		}
	}
	if err != nil || len(loose) == 0 {
		return err
	}
	return store.Run(git.Terminated(loose, '\n'), nil, "pack-objects", "--quiet", "--window=0", filepath.Join(store.PackDir(), "pack"))
}

// Lend links the packs into the new folder dir, as runproto.Request.Packs has them, and Send then leaves them out.
// It reports false if that would save nothing.
func (b *Bundle) Lend(dir string, borrows bool) (bool, error) {
	if !borrows && !isLarge(b.Store) {
		return false, nil
	}
	packs, err := b.Store.Packs()
	folders := []string{filepath.Join(dir, runproto.PackFolder)}
	if len(b.Submodules) > 0 {
		folders = append(folders, filepath.Join(dir, runproto.SubmoduleObjects, "pack"))
	}
	for _, to := range folders {
		err = errors.Join(err, os.MkdirAll(to, 0o755), git.LinkPacks(b.Store.PackDir(), to, packs))
	}
	b.isLent = true
	return true, err
}
