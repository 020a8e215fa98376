package worktree

import (
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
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

// places returns paths that hold all in which the workspace can differ from the sent tree: the sent files that were
// edited or deleted, and others, which git must list. It reports false if they are too many. None lies in a folder that
// git could skip as ignored.
func (c Collection) places(store git.Store) (edited, others []string, isFew bool) {
	unseen, err := c.unseen(store)
	asked := upperPaths(c.Overlay.Upper)
	for _, name := range unseen[:min(len(unseen), maxPlaces)] {
		asked = slices.AppendSeq(asked, fsutil.Parents(name))
	}
	isSentFolder, listErr := lookUp(store, c.Manifest.Tree, asked) // any other folder is a place as a whole
	found, borrowed := map[string]bool{}, newFolderSet(c.Borrowed)
	for waiting := []string{"."}; len(waiting) > 0; waiting = waiting[1:] {
		dir := waiting[0]
		entries, err := readMerged(filepath.Join(c.Overlay.Upper, dir))
		if err != nil || len(found)+len(edited)+len(waiting)+len(entries) > maxPlaces {
			found[dir] = true
			continue
		}
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			switch isFolder, isSent := isSentFolder[name]; {
			case entry.Name() == ".git", borrowed[name] && c.Overlay.Tree == c.Manifest.Tree:
			case entry.IsDir() && isFolder:
				waiting = append(waiting, name)
			case !entry.IsDir() && isSent && !isFolder:
				edited = append(edited, name)
			default:
				found[name] = true
			}
		}
	}
	for _, name := range unseen {
		for parent := range fsutil.Parents(name) {
			if !isSentFolder[parent] {
				name = parent
			}
		}
		found[name] = true
	}
	if err != nil || listErr != nil || found["."] || len(found) > maxPlaces {
		return nil, nil, false
	}
	slices.Sort(edited)
	return edited, slices.Sorted(maps.Keys(found)), true
}

// upperPaths returns up to maxPlaces paths of an upper layer: its folders, the topmost first, and then its files.
func upperPaths(upper string) []string {
	folders, files := []string{"."}, []string{}
	for i := 0; i < len(folders) && len(folders) <= maxPlaces; i++ {
		entries, _ := readMerged(filepath.Join(upper, folders[i])) // places meets the error again
		for _, entry := range entries {
			switch name := path.Join(folders[i], entry.Name()); {
			case entry.Name() == ".git":
			case entry.IsDir():
				folders = append(folders, name)
			case len(files) < maxPlaces:
				files = append(files, name)
			}
		}
	}
	names := slices.Concat(folders[1:], files)
	return names[:min(len(names), maxPlaces)]
}

// unseen returns the sent paths that can differ although the upper folder has nothing there. A file that the base
// lacks leaves no trace when it is deleted, and a sync changes what the work is compared with.
func (c Collection) unseen(store git.Store) ([]string, error) {
	written, err := os.ReadFile(filepath.Join(c.Store, writtenName))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	synced, err := store.Changes(c.Overlay.Tree, c.Manifest.Tree)
	names := append(git.Paths(synced), strings.FieldsFunc(string(written), isNUL)...)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	upper, err := snapshot.OpenFolder(c.Overlay.Upper)
	if err != nil {
		return nil, err
	}
	defer upper.Close()
	borrowed := newFolderSet(c.Borrowed)
	return slices.DeleteFunc(names, func(name string) bool {
		info, err := upper.Lstat(name)
		return err == nil && info.Mode != git.Absent && !borrowed.holds(name)
	}), nil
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
