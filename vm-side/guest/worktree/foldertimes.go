package worktree

import (
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/vm-side/folders"
)

// folderTimes has the modification time of each folder of a base, in nanoseconds.
type folderTimes map[string]int64

// readFolderTimes gives 0 for a folder below dir that has gone.
func readFolderTimes(dir string, names []string) (folderTimes, error) {
	root, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	all, fd := make(folderTimes, len(names)), int(root.Fd())
	for _, name := range names {
		var stat unix.Stat_t
		_ = unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		all[name] = stat.Mtim.Nano()
	}
	return all, nil
}

// restore gives the borrowed folders in an overlay on the base the user's times, which make compares. The
// overlay has just gained or lost the paths in written.
func (base folderTimes) restore(workspace string, borrowed []folders.Entry, written []string) error {
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	isTouched := map[string]bool{}
	for _, name := range written {
		isTouched[path.Dir(name)] = true
	}
	for _, e := range borrowed {
		if modified := e.Modified.Nano(); isTouched[e.Path] || base[e.Path] != modified {
			_ = root.Chtimes(e.Path, time.Time{}, time.Unix(0, modified)) // the user may have removed it before it was copied
		}
	}
	return nil
}
