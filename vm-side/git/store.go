package git

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/fsutil"
)

// Store is a bare repository that Qubicle owns. It never converts content or runs a filter
// or hook.
type Store struct {
	Repo
	Dir    string
	Format Format
}

// Objects returns the store's object folder.
func (s Store) Objects() string { return filepath.Join(s.Dir, "objects") }

// PackDir returns the folder of the store's packs.
func (s Store) PackDir() string { return filepath.Join(s.Dir, "objects/pack") }

// OpenStore returns the store that CreateStore made at dir.
func OpenStore(ctx context.Context, dir string, format Format) Store {
	env := append(Sealed(), "PATH="+os.Getenv("PATH"), "GIT_DIR="+dir)
	return Store{Repo{ctx: ctx, dir: dir, env: env}, dir, format}
}

// storeConfig trades disk for time, and keeps git's memory small whatever the
// size of packs and files. SafePath takes the place of git's check of names.
const storeConfig = `[core]
	bare = true
	compression = 0
	fsync = none
	bigFileThreshold = 8m
	packedGitWindowSize = 8m
	packedGitLimit = 32m
	deltaBaseCacheLimit = 16m
	protectNTFS = false
	protectHFS = false
[fastimport]
	unpackLimit = 0
[pack]
	writeReverseIndex = false
[checkout]
	workers = 0
[merge]
	directoryRenames = false
[gc]
	auto = 0
`

// CreateStore makes an empty store.
func CreateStore(ctx context.Context, dir string, format Format) (Store, error) {
	err := Init(dir, format, map[string]string{
		"HEAD":            "ref: refs/heads/none\n",
		"config":          storeConfig,
		"info/attributes": "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n",
	})
	return OpenStore(ctx, dir, format), err
}

// Init lays out a git folder with the given files, which include HEAD and config.
func Init(dir string, format Format, files map[string]string) error {
	for _, sub := range []string{"objects/pack", "refs", "info"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o777); err != nil {
			return err
		}
	}
	for name, content := range files {
		if name == "config" {
			content += format.Config()
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666); err != nil {
			return err
		}
	}
	return nil
}

// Durable returns the store with its writes flushed to disk, for objects that
// exist nowhere else.
func (s Store) Durable() Store {
	s.Repo = s.Configured("core.fsync", "objects").Configured("core.fsyncMethod", "batch")
	return s
}

// Packs returns the names of the store's packs, without their extension.
func (s Store) Packs() ([]string, error) { return PacksIn(s.PackDir()) }

// PacksIn is Packs for any folder.
func PacksIn(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var packs []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".idx"); ok {
			packs = append(packs, name)
		}
	}
	return packs, err
}

// LinkPacks shares packs with another folder on the same file system. The index
// goes last, since it is what makes git see a pack.
func LinkPacks(fromDir, toDir string, packs []string) error {
	for _, pack := range packs {
		for _, name := range []string{pack + ".pack", pack + ".idx"} {
			if err := os.Link(filepath.Join(fromDir, name), filepath.Join(toDir, name)); err != nil && !os.IsExist(err) {
				return err
			}
		}
	}
	return nil
}

// PackSize returns the bytes that packs take in dir.
func PackSize(dir string, packs []string) int64 {
	var total int64
	for _, pack := range packs {
		for _, name := range []string{pack + ".pack", pack + ".idx"} {
			if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
				total += info.Size()
			}
		}
	}
	return total
}

// SetAlternates has the store always borrow from other object folders.
func (s Store) SetAlternates(dirs ...string) error {
	info := filepath.Join(s.Objects(), "info")
	return errors.Join(os.MkdirAll(info, 0o777), fsutil.WriteAtomic(filepath.Join(info, "alternates"), []byte(strings.Join(dirs, "\n")+"\n")))
}
