package worktree

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// maxSalvage bounds the new content that is stored in memory when the disk has failed.
const maxSalvage = 256 << 20

// salvage sets work.Tree after an attempt to store all files has failed with cause. It
// leaves out the largest changed files until the rest can be stored. Those files keep the
// content that was sent, and are listed as left out.
func (c Collection) salvage(store git.Store, found *snapshot.Listing, omit map[string]bool, cause error, work *runproto.Work) error {
	changed, err := found.Unstored(store, omit)
	if err != nil {
		return err
	}
	slices.SortStableFunc(changed, func(a, b snapshot.Sized) int { return cmp.Compare(a.Size, b.Size) })
	kept, size := len(changed), config.Size(0)
	for _, file := range changed {
		size += file.Size
	}
	for room := config.Size(maxSalvage); ; room = size / 2 {
		for kept > 0 && (size > room || room == 0) {
			kept--
			omit[changed[kept].Path], size = true, size-changed[kept].Size
		}
		work.Tree, err = c.snapshot(store, found, omit)
		if err == nil {
			break
		}
		if kept == 0 {
			return err
		}
		if err := errors.Join(os.RemoveAll(store.PackDir()), os.Mkdir(store.PackDir(), 0o777)); err != nil {
			return err
		}
	}
	for _, file := range slices.Backward(changed[kept:]) {
		found.LeaveOut(file.Path)
	}
	if lost := len(changed) - kept; lost > 0 {
		problem := fmt.Sprintf("the guest could not store %d of the %d changed files: %v", lost, len(changed), cause)
		work.Problem = strings.TrimSpace(problem + "\n" + work.Problem)
	}
	return nil
}
