package review

import (
	"bufio"
	"bytes"
	"errors"
	"hash/maphash"
	"io"
	"maps"
	"slices"

	"qubicle/vm-side/git"
)

// Reverted returns the paths at which the new side of changes takes back a part of edits: a line that they
// add or remove, a mode, or a whole file. Any change may take back an edit that only moves lines.
// The memory that it takes follows the files of edits alone.
func Reverted(store git.Store, edits, changes []git.Change) (paths []string, _ error) {
	editAt := map[string]git.Change{}
	for _, edit := range edits {
		editAt[edit.Path] = edit
	}
	var compared, ids []string
	for _, c := range changes {
		switch edit, isEdited := editAt[c.Path]; {
		case !isEdited || c.New() == edit.New():
		case c.NewID == edit.OldID && edit.OldID != edit.NewID, c.NewMode == edit.OldMode && edit.OldMode != edit.NewMode,
			!c.NewMode.Regular() || !edit.NewMode.Regular():
			paths = append(paths, c.Path)
		default:
			compared, ids = append(compared, c.Path), append(ids, edit.OldID, edit.NewID, c.NewID)
		}
	}
	if len(ids) == 0 {
		return paths, nil
	}
	// A file may be new, and a partial clone lacks old versions. All lines then count as added.
	sizes, err := store.Sizes(ids)
	if err != nil {
		return nil, err
	}
	var places []int
	var stored []string
	for i, id := range ids {
		if _, isStored := sizes[id]; isStored || i%3 != 0 {
			places, stored = append(places, i), append(stored, id)
		}
	}
	counts, seed := map[uint64][3]int32{}, maphash.MakeSeed()
	var order [3]uint64 // a hash of each side's lines
	err = store.Blobs(stored, func(i int, content io.Reader) error {
		side := places[i] % 3
		err := eachLine(content, func(untrustedLine []byte) {
			key := maphash.Bytes(seed, bytes.TrimRight(untrustedLine, "\r\n"))
			order[side] = maphash.Comparable(seed, [2]uint64{order[side], key})
			if count, isKnown := counts[key]; isKnown || side < 2 {
				count[side]++
				counts[key] = count
			}
		})
		if side == 2 {
			all := slices.Collect(maps.Values(counts))
			onlyMoves := order[0] != order[1] && !slices.ContainsFunc(all, func(count [3]int32) bool { return count[0] != count[1] })
			if onlyMoves || slices.ContainsFunc(all, isTakenBack) {
				paths = append(paths, compared[places[i]/3])
			}
			counts, order = map[uint64][3]int32{}, [3]uint64{}
		}
		return err
	})
	return paths, err
}

// isTakenBack takes how often a line occurs before an edit, after it, and in the end.
func isTakenBack(count [3]int32) bool {
	before, edited, now := count[0], count[1], count[2]
	return edited > before && now < edited || edited < before && now > edited
}

// eachLine passes a long line on in pieces.
func eachLine(r io.Reader, each func([]byte)) error {
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadSlice('\n')
		if len(line) > 0 {
			each(line)
		}
		if err == io.EOF {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}
