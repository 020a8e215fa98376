package worktree

import (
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

// set gives the files that store has just checked out in workspace their times, and records those in its index.
func (t times) set(store git.Store, workspace string) error {
	if len(t) == 0 {
		return nil
	}
	root, err := os.Open(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	return recordStatus(store.Dir+"/index", store.Format, func(name []byte) (*unix.Stat_t, error) { return t.setOne(root, string(name)) })
}

// setEach gives some files of workspace their times, and returns their status.
func (t times) setEach(workspace string, names []string) (map[string]*unix.Stat_t, error) {
	root, err := os.Open(workspace)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	status := map[string]*unix.Stat_t{}
	for _, name := range names {
		status[name], err = t.setOne(root, name)
		if err != nil {
			return nil, err
		}
	}
	return status, nil
}

// setOne leaves a file as it is if it has no time here. It returns the file's new status.
func (t times) setOne(root *os.File, name string) (_ *unix.Stat_t, err error) {
	if wanted := unix.NsecToTimespec(t[name]); t[name] != 0 {
		err = unix.UtimesNanoAt(int(root.Fd()), name, []unix.Timespec{wanted, wanted}, unix.AT_SYMLINK_NOFOLLOW)
	}
	var now unix.Stat_t
	return &now, errors.Join(err, unix.Fstatat(int(root.Fd()), name, &now, unix.AT_SYMLINK_NOFOLLOW))
}
