package report

import (
	"context"
	"errors"
	"slices"
	"strings"

	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// Unread returns the part of whole, the run's diff, that a person has not been shown: what turns the files as they
// read them into the run's. It is whole if they have read nothing. It keeps its objects in the empty folder dir.
func Unread(ctx context.Context, run *store.Run, whole review.Diff, dir string) (_ review.Diff, isPart bool, _ error) {
	reading := run.Reading()
	if reading == nil || len(reading.Files) == 0 {
		return whole, false, nil
	}
	result := run.Store(ctx)
	objects, err := git.CreateStore(ctx, dir, result.Format)
	if err != nil {
		return whole, false, err
	}
	objects.Repo = run.WithEarlierResults(ctx, objects.Borrowing(result.Objects()).AlsoBorrowing(result.Repo))
	base, err := run.ShownBase(ctx)
	if err != nil {
		return whole, false, err
	}
	inBase := map[string]git.Entry{}
	err = objects.EachEntry(base, func(e git.Entry) {
		if _, isRead := reading.Files[e.Path]; isRead {
			inBase[e.Path] = e
		}
	})
	// A change that was read counts if it still starts from the same file, and its content is still stored.
	var read []git.Entry
	var ids []string
	for path, c := range reading.Files {
		if old, exists := inBase[path]; old == c.Old() || !exists && c.OldMode == git.Absent {
			read, ids = append(read, c.New()), append(ids, c.NewID)
		}
	}
	missing, missingErr := objects.Missing(git.Terminated(ids, '\n'))
	read = slices.DeleteFunc(read, func(e git.Entry) bool { return e.Mode != git.Absent && slices.Contains(missing, e.ID) })
	if err := errors.Join(err, missingErr); err != nil || len(read) == 0 {
		return whole, false, err
	}
	slices.SortFunc(read, func(a, b git.Entry) int { return strings.Compare(string(a.Mode), string(b.Mode)) }) // removals first
	seen, err := objects.EditTree(base, read)
	if err != nil {
		return whole, false, err
	}
	unread, err := review.TreeDiff(objects, seen, run.Result.Tree, true)
	if err != nil {
		return whole, false, err
	} else if hidesText, err := unread.MayHideText(); hidesText || err != nil {
		return whole, false, err
	}
	return unread, true, nil
}
