package quarantine

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"qubicle/vm-side/git"
)

// indexError is a failure of git index-pack, or of the reading of its input.
type indexError struct{ error }

func (e indexError) Unwrap() error { return e.error }

var storageFaults = []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EACCES, syscall.EFBIG}

// IsStorageFault reports whether work was not taken because of this machine's disk, and not because of what
// it holds. Git says so only in words. It may quote a guest's text, but not at the end of its last line.
func IsStorageFault(err error) bool {
	var said string
	if failed, ok := errors.AsType[*git.Error](err); ok {
		said = failed.Stderr
	} else if failed, ok := errors.AsType[indexError](err); ok {
		said = strings.TrimSuffix(failed.Error(), " (status 128)")
	}
	said = strings.ToLower(strings.TrimSpace(said))
	return strings.HasSuffix(said, "out of diskspace") ||
		slices.ContainsFunc(storageFaults, func(fault syscall.Errno) bool {
			return errors.Is(err, fault) || strings.HasSuffix(said, ": "+fault.Error())
		})
}
