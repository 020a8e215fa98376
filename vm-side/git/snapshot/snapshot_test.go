package snapshot

import (
	"errors"
	"slices"
	"testing"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

// list runs script in a new repository and lists the files there.
func list(t *testing.T, script string, maxFiles int) (*Listing, git.Store, error) {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, "git init -q\n"+script)
	store, err := git.CreateStore(t.Context(), t.TempDir(), git.SHA1)
	gittest.Must(t, err)
	folder, err := OpenFolder(root)
	gittest.Must(t, err)
	t.Cleanup(folder.Close)
	listing, err := NewListing(folder, store, runproto.Limits{Files: maxFiles}, func(string) (git.Repo, bool) { return git.Repo{}, false })
	gittest.Must(t, err)
	t.Cleanup(listing.Close)
	return listing, store, listing.AddListed(git.User(t.Context(), root), "")
}

func TestTheTreeIsTheOneThatGitAddMakes(t *testing.T) {
	listing, store, err := list(t, "mkdir d; echo a >d/a; echo a >same; touch empty x ignored; chmod +x x; ln -s d link; echo ignored >.gitignore", 10)
	gittest.Must(t, err)
	got, err := listing.Snapshot(store, nil)
	if want := gittest.Shell(t, listing.Folder.Root, "git add --all; git write-tree"); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestLinksAreNotFollowedAndUnsafeNamesAreLeftOut(t *testing.T) {
	listing, store, err := list(t, `mkdir d; touch d/f; git add d; mv d ~/private; ln -s ~/private d
		touch 'git~1'; git init -q inner; touch inner/file`, 10)
	gittest.Must(t, err)
	tree, err := listing.Snapshot(store, nil)
	gittest.Must(t, err)
	names, err := store.List(nil, "ls-tree", "-rz", "--name-only", tree)
	if err != nil || !slices.Equal(names, []string{"d", "inner/file"}) || !slices.Equal(listing.LeftOut, []string{"git~1"}) {
		t.Errorf("stored %q and left out %q: %v", names, listing.LeftOut, err)
	}
}

func TestLimitsAreExact(t *testing.T) {
	listing, _, err := list(t, "mkdir d; echo 123 >d/a; echo 12345 >d/b", 1)
	if !errors.Is(err, ErrTooMany) {
		t.Errorf("got %v, want %v", err, ErrTooMany)
	}
	gittest.Must(t, listing.Check("it", runproto.Limits{Size: 10, Files: 2}))
	gittest.WantError(t, listing.Check("it", runproto.Limits{Size: 9, Files: 2}), "raise max_size")
	gittest.WantError(t, listing.Check("it", runproto.Limits{Size: 10, Files: 1}), "2 in d/")
}
