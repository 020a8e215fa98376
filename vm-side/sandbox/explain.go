package sandbox

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

// absentFolder is added to the end of the job's PATH. It has a script that says why, in place of
// each program that could not come along.
const absentFolder = ownFolder + "/absent"

// Explain has the job say what a program from the user's PATH lacks, if it fails.
func (job *Job) Explain(found runproto.FromPath) {
	for _, name := range slices.Sorted(maps.Keys(found.Absent)) {
		message := fmt.Sprintf("qubicle: %s is on your PATH, but not in the guest: %s", untrusted.Name(name), found.Absent[name])
		script := fmt.Sprintf("#!/bin/sh\nprintf '%%s\\n' '%s' >&2\nexit %d\n", strings.ReplaceAll(message, "'", `'\''`), failure.NotFound)
		job.Files = append(job.Files, File{Path: exact.String(absentFolder + "/" + name), Content: []byte(script), Executable: true})
	}
	for i, entry := range job.Env {
		if strings.HasPrefix(entry, "PATH=") && len(found.Absent) > 0 {
			job.Env[i] += ":" + absentFolder
		}
	}
	job.Checkouts = found.Checkouts
}

// checkoutWatch notices the use of programs that have come without the checkout that they are in.
type checkoutWatch struct {
	fd      int
	notices map[int32]string
}

// watchCheckouts needs the job's mounts. It returns nil if there is nothing to watch.
func watchCheckouts(checkouts map[string]string) *checkoutWatch {
	if len(checkouts) == 0 {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil { // the job can do without
		return nil
	}
	w := &checkoutWatch{fd, map[int32]string{}}
	for program, checkout := range checkouts {
		if id, err := unix.InotifyAddWatch(fd, program, unix.IN_OPEN); err == nil {
			w.notices[int32(id)] = fmt.Sprintf("qubicle: the guest has %s without the rest of its checkout; if it needs that, name %s in read_only\n", untrusted.Name(program), untrusted.Name(checkout))
		}
	}
	return w
}

// explain names those that were used since the last call, if a program has failed.
func (w *checkoutWatch) explain(status int, stderr io.Writer) {
	if w == nil {
		return
	}
	said, event := map[int32]bool{}, make([]byte, unix.SizeofInotifyEvent) // that of a file has no name
	for {
		if n, _ := unix.Read(w.fd, event); n < len(event) {
			return
		}
		if id := int32(binary.NativeEndian.Uint32(event)); status != 0 && !said[id] {
			said[id] = true
			_, _ = io.WriteString(stderr, w.notices[id]) // the status is what counts
		}
	}
}

// isFilled reports whether a cache holds more than a tool makes merely by starting.
func isFilled(cache string) bool {
	const enoughBytes, enoughEntries = 1 << 20, 2000
	size, entries := int64(0), 0
	return filepath.WalkDir(xdg.Expand(cache), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		entries++
		if size >= enoughBytes || entries >= enoughEntries {
			return fs.ErrExist
		}
		return nil
	}) != nil
}
