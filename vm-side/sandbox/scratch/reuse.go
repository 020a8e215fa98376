package scratch

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git/snapshot"
)

// A guest that has finished can leave a folder for the next guest of the same project and
// profile. Renaming moves it in and out, so two guests never have the same one.

const (
	maxLeft           = 8
	maxLeftPerProject = 2
	maxLeftAge        = 14 * 24 * time.Hour
)

// Key says who may take a folder that a guest has left.
type Key struct{ Project, Profile string }

func digest(text string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(text))) }

// bootDigest keeps a folder from outliving a crash, after which files may lack their content.
func bootDigest() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // CanLeave has read it
	return digest(string(id))
}

// prefix starts the names of the key's folders.
func (k Key) prefix() string { return digest(k.Project) + bootDigest() + digest(k.Profile) }

// CanLeave reports whether a later guest could tell which of the folder's files have been changed.
func (f *Folder) CanLeave() bool {
	return fsutil.Exists("/proc/sys/kernel/random/boot_id") && snapshot.KeepsChangeTimes(int(f.held.Fd()))
}

// places returns the folders in which guests leave theirs. The second is for a cache folder
// on another file system, to which nothing can be renamed.
func places() []string {
	return []string{filepath.Join(xdg.Cache(), "workspaces"), filepath.Join(Parent(), fmt.Sprintf("qubicle.%d.workspaces", os.Getuid()))}
}

// left returns the folders in place, newest first. Anybody can make a name in /var/tmp, so
// it returns none unless place is the user's private folder.
func left(place string) (paths []string, private bool) {
	var stat unix.Stat_t
	if unix.Lstat(place, &stat) != nil || stat.Mode&(unix.S_IFMT|0o077) != unix.S_IFDIR || int(stat.Uid) != os.Getuid() {
		return nil, false
	}
	entries, _ := os.ReadDir(place) // what cannot be listed is not reused
	for _, entry := range entries {
		paths = append(paths, filepath.Join(place, entry.Name()))
	}
	slices.SortFunc(paths, func(a, b string) int { return leftAt(b).Compare(leftAt(a)) })
	return paths, true
}

func leftAt(path string) time.Time {
	nanoseconds, _ := strconv.ParseInt(path[strings.LastIndexByte(path, '-')+1:], 10, 64) // a strange name counts as old
	return time.Unix(0, nanoseconds)
}

// Take moves a folder that was left for key to name, and reports whether there was one.
func (f *Folder) Take(key Key, name string) bool {
	for _, place := range places() {
		paths, _ := left(place)
		for _, path := range paths {
			if strings.HasPrefix(filepath.Base(path), key.prefix()) && os.Rename(path, f.Path(name)) == nil {
				return true
			}
		}
	}
	return false
}

// Leave leaves the folder name for a later guest, if it can. It moves the folders that are
// then too many or too old into f, with which they are deleted.
func (f *Folder) Leave(key Key, name string) {
	for _, place := range places() {
		_ = os.MkdirAll(place, 0o700) // left checks the outcome
		if _, private := left(place); !private || os.Rename(f.Path(name), fmt.Sprintf("%s/%s%d", place, key.prefix(), time.Now().UnixNano())) != nil {
			continue
		}
		paths, _ := left(place)
		total, perProject := 0, map[string]int{}
		for i, path := range paths {
			project, rest, _ := strings.Cut(filepath.Base(path), "-")
			if total < maxLeft && perProject[project] < maxLeftPerProject && strings.HasPrefix(rest, bootDigest()) && time.Since(leftAt(path)) < maxLeftAge {
				total++
				perProject[project]++
			} else {
				_ = os.Rename(path, f.Path("evicted-"+strconv.Itoa(i))) // another guest may have taken it
			}
		}
		return
	}
}

// DropLeft deletes the folders that were left for a project, or for all if that is empty,
// and returns how many there were.
func DropLeft(project string) (count int, err error) {
	for _, place := range places() {
		paths, _ := left(place)
		for _, path := range paths {
			if project != "" && !strings.HasPrefix(filepath.Base(path), digest(project)) {
				continue
			}
			// No guest takes it under this name.
			if doomed := filepath.Join(place, digest(project)+rand.Text()); os.Rename(path, doomed) == nil {
				count, err = count+1, errors.Join(err, fsutil.RemoveAll(doomed))
			}
		}
	}
	return count, err
}
