package folders

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
)

// notBorrowed are the names, directly in a borrowed folder of the project, that tools use
// for registry passwords, and for build output that has the values of .env in it.
var notBorrowed = []string{".cache", ".env", ".npmrc", "pip.conf", "uv.toml"}

// Borrowed is the content of the folders that a guest borrows from the project.
type Borrowed struct {
	// Named and Default have the folders that fit.
	runproto.Borrow
	Entries []Entry
	// Skipped explains each default folder that does not.
	Skipped []string
}

// ListBorrowed lists as much as fits into room. Default folders may together take no more
// than defaultSize.
func ListBorrowed(project *snapshot.Folder, borrow runproto.Borrow, room runproto.Limits, defaultSize int64) (b Borrowed, err error) {
	list := func(top string) error {
		entries, err := List(project, top, &room, func(name string) bool {
			return slices.Contains(notBorrowed, path.Base(name)) && path.Dir(name) == top
		})
		b.Entries = append(b.Entries, entries...)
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
