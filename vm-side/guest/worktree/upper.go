package worktree

import (
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// Overlay describes a workspace that lies on a base. Its upper folder has every path that has been
// written since, so a snapshot need look nowhere else.
type Overlay struct {
	Upper string
	// Tree is what the workspace started with. Base is the size of the base's tracked files.
	Tree string
	Base runproto.Limits
}

// maxPlaces keeps git quick, which compares each path with each of them.
const maxPlaces = 200

// places returns paths that hold all in which the workspace can differ from the sent tree. It
// reports false if they are too many. None lies in a folder that git could skip as ignored.
func (c Collection) places(store git.Store) (_ []string, isFew bool) {
	var listErr error
	sentFolders := sync.OnceValue(func() folderSet {
		var names []string
		names, listErr = store.List(nil, "ls-tree", "--full-tree", "-r", "-d", "-z", "--name-only", c.Manifest.Tree)
		return newFolderSet(names)
	})
	found, borrowed := map[string]bool{}, newFolderSet(c.Borrowed)
	for waiting := []string{"."}; len(waiting) > 0; waiting = waiting[1:] {
		dir := waiting[0]
		entries, err := readMerged(filepath.Join(c.Overlay.Upper, dir))
		if err != nil || len(found)+len(waiting)+len(entries) > maxPlaces {
			found[dir] = true
			continue
		}
		for _, entry := range entries {
			switch name := path.Join(dir, entry.Name()); {
			case entry.Name() == ".git", borrowed[name] && c.Overlay.Tree == c.Manifest.Tree:
			case entry.IsDir() && sentFolders()[name]:
				waiting = append(waiting, name)
			default:
				found[name] = true
			}
		}
	}
	if c.Overlay.Tree != c.Manifest.Tree { // a sync has changed what the work is compared with
		changes, err := store.Changes(c.Overlay.Tree, c.Manifest.Tree)
		for _, name := range git.Paths(changes) {
			for parent := range fsutil.Parents(name) {
				if !sentFolders()[parent] && len(parent) < len(name) {
					name = parent
				}
			}
			found[name] = true
		}
		listErr = errors.Join(listErr, err)
	}
	if listErr != nil || found["."] || len(found) > maxPlaces {
		return nil, false
	}
	return slices.Sorted(maps.Keys(found)), true
}

// readMerged lists a folder of an upper layer, unless that hides the lower folder of its name.
func readMerged(dir string) ([]os.DirEntry, error) {
	if _, err := unix.Lgetxattr(dir, "user.overlay.opaque", nil); !errors.Is(err, unix.ENODATA) {
		return nil, errors.ErrUnsupported
	}
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ReadDir(-1)
}
