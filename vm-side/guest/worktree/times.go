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

// set gives the files that store has just checked out in workspace their times. It also writes their status into
// the store's index, which git could do only by reading every file again. See gitformat-index(5), version 2.
func (t times) set(store git.Store, workspace string) error {
	const header, mode, stat, flags = 12, 24, 40, 2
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
		if modified, isWritten := t[string(name)]; isWritten {
			now, err := setTime(root, string(name), modified)
			if err != nil {
				return err
			}
			for i, number := range []int64{now.Ctim.Sec, now.Ctim.Nsec, now.Mtim.Sec, now.Mtim.Nsec, int64(now.Dev), int64(now.Ino), int64(order.Uint32(entry[mode:])), int64(now.Uid), int64(now.Gid), now.Size} {
				order.PutUint32(entry[4*i:], uint32(number))
			}
		}
		entry = entry[(fixed+len(name)+8)&^7:]
	}
	content := index[:len(index)-hash.Size()]
	hash.Write(content)
	return errors.Join(os.Remove(path), os.WriteFile(path, hash.Sum(content), 0o666)) // ext4 would flush a file that is truncated
}

// setTime leaves the time as it is if modified is 0. It returns the file's new status.
func setTime(dir int, name string, modified int64) (now unix.Stat_t, err error) {
	if wanted := unix.NsecToTimespec(modified); modified != 0 {
		err = unix.UtimesNanoAt(dir, name, []unix.Timespec{wanted, wanted}, unix.AT_SYMLINK_NOFOLLOW)
	}
	err = errors.Join(err, unix.Fstatat(dir, name, &now, unix.AT_SYMLINK_NOFOLLOW))
	return now, err
}
