package layer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
)

// maxIgnoreFile is how much of a .gitignore is read.
const maxIgnoreFile = 1 << 20

// rules returns the content of a .gitignore.
type rules func(name string) []byte

func (l *Layer) rulesOf(side side) rules {
	return func(name string) []byte { return l.readSmall(side, name) }
}

// ignoredBy returns those of the paths that some .gitignore files ignore, together with the user's other
// rules. With nil it takes the project's own, and its paths. It asks about names, so a file that comes or goes cannot mislead it.
func (l *Layer) ignoredBy(rules rules, paths []difference) (map[string]bool, error) {
	ignored, byRepository := map[string]bool{}, map[string][]string{}
	if len(paths) == 0 {
		return ignored, nil
	}
	workTree := l.Project.Root
	if rules == nil {
		rules = l.rulesOf(users)
	} else { // git must not read the copy, and must find the folders among the paths
		workTree = l.own + "/outline"
		defer os.RemoveAll(workTree)
		if err := outline(workTree, rules, paths); err != nil {
			return nil, err
		}
	}
	for _, d := range paths {
		for dir := d.path; dir != "."; { // the rules of each repository around it count
			dir = l.repositoryOf(dir)
			byRepository[dir] = append(byRepository[dir], strings.TrimPrefix(d.path, dir+"/"))
		}
		ignored[d.path] = d.now.isFolder() && ignoresAll(rules(d.path+"/.gitignore"))
	}
	for dir, names := range byRepository {
		lister, err := l.lister(dir)
		if err != nil {
			return nil, err
		}
		matched, err := lister.InWorkTree(filepath.Join(workTree, dir)).Ignored(names)
		if err != nil {
			return nil, err
		}
		for name := range matched {
			ignored[below(dir, name)] = true
		}
	}
	return ignored, nil
}

// ignoresAll reports whether a .gitignore is one by which a tool has git ignore its whole folder.
func ignoresAll(rules []byte) bool {
	lines := slices.DeleteFunc(strings.Split(string(rules), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" || line[0] == '#' })
	return len(lines) == 1 && strings.TrimSpace(lines[0]) == "*"
}

// foldersOf returns the folders whose .gitignore could apply to paths.
func foldersOf(paths []difference) map[string]bool {
	dirs := map[string]bool{".": true}
	for _, d := range paths {
		for dir := range fsutil.SelfAndParents(d.path) {
			if dir != d.path || d.now.isFolder() {
				dirs[dir] = true
			}
		}
	}
	return dirs
}

func (l *Layer) hasOwnRules(paths []difference) bool {
	for dir := range foldersOf(paths) {
		if name := below(dir, ".gitignore"); !bytes.Equal(l.readSmall(users, name), l.readSmall(copied, name)) {
			return true
		}
	}
	return false
}

// outline makes the folders of paths below top, each with its .gitignore.
func outline(top string, rules rules, paths []difference) (err error) {
	if err := os.MkdirAll(top, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	for dir := range foldersOf(paths) {
		err = errors.Join(err, root.MkdirAll(dir, 0o700))
		if text := rules(below(dir, ".gitignore")); len(text) > 0 {
			err = errors.Join(err, root.WriteFile(below(dir, ".gitignore"), text, 0o600))
		}
	}
	return err
}

// readSmall returns the start of a regular file, or nil.
func (l *Layer) readSmall(side side, name string) []byte {
	fd, _, err := l.folders[side].OpenRegular(name)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	content, _ := io.ReadAll(io.LimitReader(f, maxIgnoreFile)) // a part is as good as none
	return content
}
