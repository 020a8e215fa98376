package worktree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// times has the modification times of the user's files in nanoseconds, by path. Build tools compare them.
type times map[string]int64

// readTimes reads the file that came with the packs, in a store or a base.
func readTimes(dir string) string {
	records, _ := os.ReadFile(filepath.Join(dir, runproto.TimesName)) // without it, the files are as new as the workspace
	return string(records)
}

func parseTimes(records string) times {
	all := times{}
	for record := range strings.FieldsFuncSeq(records, isNUL) {
		digits, path, _ := strings.Cut(record, " ")
		all[path], _ = strconv.ParseInt(digits, 10, 64) // 0 leaves the file as it is
	}
	return all
}

// changedTimes returns the times that an overlay on the base needs, after it has rewritten the changed files.
func changedTimes(base, store string, changed []string) times {
	was, is := readTimes(base), readTimes(store)
	if was == is && len(changed) == 0 {
		return nil
	}
	wasPart, isPart := withoutCommonEnds(was, is)
	before, wanted, differing := parseTimes(wasPart), parseTimes(isPart), times{}
	if slices.ContainsFunc(changed, func(name string) bool { return wanted[name] == 0 && before[name] == 0 }) {
		before, wanted = parseTimes(was), parseTimes(is)
	}
	for name, modified := range wanted {
		if before[name] != modified {
			differing[name] = modified
		}
	}
	for name := range before {
		if wanted[name] == 0 {
			differing[name] = time.Now().UnixNano()
		}
	}
	for _, name := range changed {
		differing[name] = wanted[name]
	}
	return differing
}

// withoutCommonEnds leaves out the records with which both lists begin and end.
func withoutCommonEnds(a, b string) (_, _ string) {
	for {
		end := strings.IndexByte(a, 0) + 1
		if end == 0 || !strings.HasPrefix(b, a[:end]) {
			break
		}
		a, b = a[end:], b[end:]
	}
	for a != "" {
		last := a[strings.LastIndexByte(a[:len(a)-1], 0)+1:]
		rest, isCommon := strings.CutSuffix(b, last)
		if !isCommon || rest != "" && rest[len(rest)-1] != 0 {
			break
		}
		a, b = a[:len(a)-len(last)], rest
	}
	return a, b
}

// set gives the files that store has just checked out in workspace their times. It also writes those into
// the store's index, which git could do only by reading every file again. See gitformat-index(5), version 2.
func (t times) set(store git.Store, workspace string) error {
	const header, stat, flags = 12, 40, 2
	if len(t) == 0 {
		return nil
	}
	path, hash := filepath.Join(store.Dir, "index"), store.Format.NewHash()
	index, err := os.ReadFile(path)
	if err != nil || !bytes.HasPrefix(index, []byte("DIRC\x00\x00\x00\x02")) {
		return err
	}
	root, err := unix.Open(workspace, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	entry, fixed, order := index[header:], stat+hash.Size()+flags, binary.BigEndian
	for range order.Uint32(index[8:]) {
		name, _, _ := bytes.Cut(entry[fixed:], []byte{0})
		wanted := unix.NsecToTimespec(t[string(name)])
		if wanted.Nano() != 0 && (order.Uint32(entry[8:]) != uint32(wanted.Sec) || order.Uint32(entry[12:]) != uint32(wanted.Nsec)) {
			var now unix.Stat_t
			if err := errors.Join(unix.UtimesNanoAt(root, string(name), []unix.Timespec{wanted, wanted}, unix.AT_SYMLINK_NOFOLLOW),
				unix.Fstatat(root, string(name), &now, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
				return err
			}
			for i, number := range []int64{now.Ctim.Sec, now.Ctim.Nsec, now.Mtim.Sec, now.Mtim.Nsec} {
				order.PutUint32(entry[4*i:], uint32(number))
			}
		}
		entry = entry[(fixed+len(name)+8)&^7:]
	}
	content := index[:len(index)-hash.Size()]
	hash.Write(content)
	return os.WriteFile(path, hash.Sum(content), 0o666)
}
