// Package trust decides whether a path on the host is the user's own, or may have been
// created by a command under qubicle exec. The host checks this before it lets git read a
// repository, searches for a program, or follows a link.
//
// The answer comes from files in the state folder, which no sandbox can see. Only release 0.2.0 wrote
// the last two kinds, since it let a command write to the project itself.
//
//	planted/HASH.project  a command's changes have reached this folder without a review
//	planted/HASH.content  a command wrote the lock file with this hash, in place of this one
//	planted/HASH          a command made the path, or the inode, with this hash
//	planted/running/ID    a command was killed: see grant
package trust

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
)

// ErrPlanted is wrapped by every error about a path that is not the user's own.
var ErrPlanted = errors.New("a command under qubicle exec may have made")

func stateDir() string { return filepath.Join(xdg.State(), "planted") }

func markFile(path string) string {
	return filepath.Join(stateDir(), fmt.Sprintf("%.16x", sha256.Sum256([]byte(path))))
}

func projectFile(root string) string { return markFile(root) + ".project" }

// markFiles returns the marker files for a path and for its inode. The second one still
// matches after a rename. With the suffix "/", they mark the contents of a folder.
func markFiles(path, suffix string) []string {
	files := []string{markFile(path + suffix)}
	if identity := fsutil.Identity(path); identity != "" {
		files = append(files, markFile(identity+suffix))
	}
	return files
}

// MarkProject records that a command's changes can reach the folder root.
func MarkProject(root string) error { return fsutil.Touch(projectFile(root)) }

// Check returns nil if no sandbox has created the absolute path or any folder or link that
// it passes through.
func Check(path string) error {
	grants, err := readGrants()
	if err != nil {
		return err
	}
	var steps []string
	fsutil.Resolve(path, func(step string) { steps = append(steps, step) })
	for _, step := range steps {
		marks := slices.DeleteFunc(slices.Concat(markFiles(step, ""), markFiles(filepath.Dir(step), "/")),
			func(file string) bool { return !fsutil.Exists(file) })
		if len(marks) > 0 && fsutil.Exists(step) {
			return failure.Hint(fmt.Errorf("%w %s", ErrPlanted, untrusted.Name(step)),
				"once you have read or replaced it and want to use it, run: rm %s", untrusted.Shell(marks...))
		}
	}
	for _, g := range grants {
		if slices.ContainsFunc(steps, func(step string) bool { return g.covers(step) && fsutil.Exists(step) }) {
			return failure.Hint(fmt.Errorf("%w %s", ErrPlanted, untrusted.Name(path)),
				"that command was killed; once you have looked for hooks and repositories in %s that are not yours, run: rm %s", untrusted.Name(string(g.Root)), untrusted.Shell(g.file))
		}
	}
	return nil
}

// writableProject returns the outermost folder above path to which a sandbox has
// ever had write access, or "".
func writableProject(path string) (project string) {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if fsutil.Exists(projectFile(dir)) {
			project = dir
		}
	}
	return project
}

// CheckLinks refuses an absolute path that leaves a project through a link
// that a sandbox could have written. The host would otherwise show or copy
// whatever the sandbox chose.
func CheckLinks(path string) error {
	var links []string
	target := fsutil.Resolve(path, func(step string) {
		if _, err := os.Readlink(step); err == nil {
			links = append(links, step)
		}
	})
	for _, link := range links {
		if project := writableProject(link); project != "" && !fsutil.Within(target, project) {
			return failure.Hint(
				fmt.Errorf("%w the link %s, which leads out of the project to %s", ErrPlanted, untrusted.Name(link), untrusted.Name(target)),
				"if you mean that place, name it directly; for a program, list its folder in read_only")
		}
	}
	return nil
}

// SearchPath returns a PATH without the folders in which a sandbox could have
// put a program, such as a project's .venv/bin. The project that is about to be
// given to a sandbox, if any, counts too.
func SearchPath(path, project string) string {
	dirs := slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool { return Writable(dir, project) })
	if len(dirs) == 0 {
		return "/usr/bin:/bin" // a shell reads an empty PATH as the current folder
	}
	return strings.Join(dirs, ":")
}

// Writable reports whether path passes through project or through any folder to which a
// sandbox has had write access. It returns true for every relative path.
func Writable(path, project string) bool {
	writable := !filepath.IsAbs(path)
	fsutil.Resolve(path, func(step string) {
		writable = writable || step == project || fsutil.Exists(projectFile(step))
	})
	return writable
}
