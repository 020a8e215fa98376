package folders

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/private"
)

// BuildCache is the folder, directly in node_modules, whose build output has the values of .env in it.
const BuildCache = ".cache"

// Borrowed is the content of the folders that a guest borrows from the project.
type Borrowed struct {
	// Named and Default have the folders that fit.
	runproto.Borrow
	Entries []Entry
	// Skipped explains each default folder that does not.
	Skipped []string
	// Private has the paths that were left out.
	Private []string
}

// ListPublic is List without what is private, whose paths it returns too. The paths in named are
// listed in any case.
func ListPublic(root *snapshot.Folder, top string, room *runproto.Limits, named []string) (entries []Entry, leftOut []string, err error) {
	rule := private.Below(path.Join(root.Root, top))
	var judge private.Folder
	var judged string
	// passed has the private folders that are listed only because a named path lies in them.
	passed := map[string]bool{}
	entries, err = List(root, top, room, func(e Entry) bool {
		dir, name := path.Dir(e.Path), path.Base(e.Path)
		if dir != judged {
			judged, judge = dir, rule.In(path.Join(root.Root, dir))
		}
		isPrivate := passed[dir] || judge.IsPrivate(name, e.FileMode()) || top != "." && e.Path == top+"/"+BuildCache
		switch {
		case !isPrivate || slices.Contains(named, e.Path):
			return false
		case slices.ContainsFunc(named, func(inner string) bool { return fsutil.Within(inner, e.Path) }):
			passed[e.Path] = true
			return false
		}
		leftOut = append(leftOut, e.Path)
		return true
	})
	return entries, leftOut, err
}

// ListBorrowed lists as much as fits into room. Default folders may together take no more
// than defaultSize.
func ListBorrowed(project *snapshot.Folder, borrow runproto.Borrow, room runproto.Limits, defaultSize int64) (b Borrowed, err error) {
	list := func(top string) error {
		entries, leftOut, err := ListPublic(project, top, &room, borrow.Files)
		if err == nil {
			b.Entries, b.Private = append(b.Entries, entries...), append(b.Private, leftOut...)
		}
		return err
	}
	for _, top := range borrow.Named {
		if err := list(top); err != nil {
			return b, CannotBorrow(top, room, err)
		}
	}
	b.Named, room.Size = borrow.Named, min(room.Size, defaultSize)
	for _, top := range borrow.Default {
		switch err := list(top); {
		case errors.Is(err, ErrTooLarge):
			b.Skipped = append(b.Skipped, fmt.Sprintf("%s is not borrowed, because it has more than %s; "+
				"name it in borrow to allow up to max_size, or use setup with setup_inputs", untrusted.Name(top), describe(room)))
		case err != nil:
			return b, CannotBorrow(top, room, err)
		default:
			b.Default = append(b.Default, top)
		}
	}
	return b, nil
}

// CannotBorrow explains an error from listing a folder that the user has named.
func CannotBorrow(name string, room runproto.Limits, err error) error {
	if errors.Is(err, ErrTooLarge) {
		err = failure.Hint(fmt.Errorf("it has more than the %s that are left", describe(room)), "borrow less, or raise max_size or max_files in the profile")
	}
	return fmt.Errorf("cannot borrow %s: %w", untrusted.Name(name), err)
}

func describe(room runproto.Limits) string {
	return fmt.Sprintf("%s or %d files", config.Size(room.Size), room.Files)
}
