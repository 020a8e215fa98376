package git

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// minShared is the size below which a pack is copied and not shared, so that small packs merge.
const minShared = 1 << 20

// ShareWith makes the store take less room, by replacing its objects with hard links to the packs of
// an earlier store. It shares a pack of which it uses at least half. Nobody may be reading the store.
func (s Store) ShareWith(earlier Store) error {
	own, err := s.Packs()
	size := PackSize(s.PackDir(), own)
	if err != nil || size < minShared {
		return err
	}
	needed := map[string]int64{}
	for _, pack := range own {
		if err := s.measure(pack, needed); err != nil {
			return err
		}
	}
	// An earlier store that cannot be read has nothing to share.
	candidates, _ := earlier.Packs()
	var shared []string
	for _, pack := range candidates {
		objects, used, packSize := map[string]int64{}, int64(0), PackSize(earlier.PackDir(), []string{pack})
		if packSize < max(minShared, size/32) || earlier.measure(pack, objects) != nil {
			continue
		}
		for id, bytes := range objects {
			if _, isNeeded := needed[id]; isNeeded {
				used += bytes
			}
		}
		if 2*used >= packSize {
			shared = append(shared, pack)
			for id := range objects {
				delete(needed, id)
			}
		}
	}
	if len(shared) == 0 {
		return nil
	}
	return s.replacePacks(own, slices.Sorted(maps.Keys(needed)), earlier, shared)
}

// replacePacks leaves the store with one pack of ids in place of own, and with links to shared.
func (s Store) replacePacks(own, ids []string, earlier Store, shared []string) error {
	rest, err := s.Configured("core.fsync", "objects,pack-metadata").
		Filter(strings.Join(append(ids, ""), "\n"), "pack-objects", "--quiet", "--non-empty", "--window=0", filepath.Join(s.PackDir(), "pack"))
	if err != nil {
		return err
	}
	for _, pack := range own {
		if path := filepath.Join(s.PackDir(), pack); pack != "pack-"+rest {
			err = errors.Join(err, os.Remove(path+".idx"), os.Remove(path+".pack"))
		}
	}
	return errors.Join(err, LinkPacks(earlier.PackDir(), s.PackDir(), shared))
}

// measure adds to sizes how many bytes each object takes in a pack.
func (s Store) measure(pack string, sizes map[string]int64) error {
	path := filepath.Join(s.PackDir(), pack)
	info, err := os.Stat(path + ".pack")
	if err != nil {
		return err
	}
	index, err := os.Open(path + ".idx")
	if err != nil {
		return err
	}
	defer index.Close()
	type place struct {
		id     string
		offset int64
	}
	var places []place
	err = s.Records(index, '\n', func(line string) error {
		fields := strings.Fields(line)
		if len(fields) < 2 || !s.Format.IsID(fields[1]) {
			return unexpected("show-index", line)
		}
		offset, err := strconv.ParseInt(fields[0], 10, 64)
		places = append(places, place{fields[1], offset})
		return err
	}, "show-index", "--object-format="+string(s.Format))
	slices.SortFunc(places, func(a, b place) int { return cmp.Compare(b.offset, a.offset) })
	end := info.Size()
	for _, p := range places {
		sizes[p.id], end = end-p.offset, p.offset
	}
	return err
}

// CopyTrees adds to a store what it lacks of trees.
func CopyTrees(to, from Store, trees ...string) error {
	return copyMissing(to, from, func(ids io.Writer) error {
		return from.Run(Terminated(trees, '\n'), ids, "rev-list", "--objects", "--no-object-names", "--stdin")
	})
}

// CopyAll adds to a store what it lacks of another.
func CopyAll(to, from Store) error {
	return copyMissing(to, from, func(ids io.Writer) error {
		return from.Run(nil, ids, "cat-file", "--batch-all-objects", "--unordered", "--buffer", "--batch-check=%(objectname)")
	})
}

func copyMissing(to, from Store, list func(ids io.Writer) error) error {
	ids, listed := io.Pipe()
	defer ids.Close()
	go func() { listed.CloseWithError(list(listed)) }()
	missing, err := to.Missing(ids)
	if err != nil || len(missing) == 0 {
		return err
	}
	return to.Durable().AlsoBorrowing(from.Repo).Borrowing(from.Objects()).
		Run(Terminated(missing, '\n'), nil, "pack-objects", "--quiet", "--window=0", "--delta-base-offset", filepath.Join(to.PackDir(), "pack"))
}
