package layer

import (
	"bytes"
	"encoding/gob"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
)

// A command's change to a .gitignore arrives like any other, and must not reveal a file. So a file is also
// hidden if the rules from before that change hide it. They count for every profile, until the user changes that .gitignore.

// formerRules is a .gitignore as the user had it, and as commands have left it since then.
type formerRules struct {
	Users, Left []byte
	Since       time.Time
}

func (l *Layer) formerPath() string { return parent() + "/" + prefix(l.Project.Root) + "rules" }

// former returns those that still count, by their paths.
func (l *Layer) former() map[string]formerRules {
	all := map[string]formerRules{}
	data, _ := os.ReadFile(l.formerPath()) // most projects have none
	_ = gob.NewDecoder(bytes.NewReader(data)).Decode(&all)
	for name, f := range all {
		if !bytes.Equal(f.Left, l.rulesOf(users)(name)) {
			delete(all, name)
		}
	}
	return all
}

// rememberRules must come before moves arrive. It reports whether they change a .gitignore.
func (l *Layer) rememberRules(moves []*move, objects git.Store) (bool, error) {
	moves = slices.DeleteFunc(slices.Clone(moves), func(m *move) bool { return path.Base(m.path) != ".gitignore" || m.held != "" })
	if len(moves) == 0 {
		return false, nil
	}
	all := l.former()
	for _, m := range moves {
		f, known := all[m.path]
		if !known {
			f = formerRules{Users: l.rulesOf(users)(m.path), Since: time.Now()}
		}
		f.Left = nil
		if m.NewMode.Regular() {
			err := objects.Blobs([]string{m.NewID}, func(_ int, content io.Reader) (err error) {
				f.Left, err = io.ReadAll(io.LimitReader(content, maxIgnoreFile))
				return err
			})
			if err != nil {
				return true, err
			}
		}
		all[m.path] = f
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(all); err != nil {
		return true, err
	}
	return true, fsutil.WriteAtomic(l.formerPath(), data.Bytes())
}

// formerlyIgnored is ignoredBy for the former rules. It returns nil if there are none.
func (l *Layer) formerlyIgnored(paths []difference) (map[string]bool, error) {
	former := l.former()
	if len(former) == 0 {
		return nil, nil
	}
	for dir := range foldersOf(paths) {
		if dir != "." {
			paths = append(slices.Clip(paths), difference{path: dir, now: stamp{Mode: unix.S_IFDIR}})
		}
	}
	return l.ignoredBy(func(name string) []byte {
		if f, known := former[name]; known {
			return f.Users
		}
		return l.rulesOf(users)(name)
	}, paths)
}

// mayHideSecrets reports whether a folder is ignored only by a command's rule that is younger than the folder.
func (l *Layer) mayHideSecrets(dir string) bool {
	born := time.Unix(0, folders.Stat(l.folders[users], dir).Born)
	for _, f := range l.former() {
		if f.Since.After(born) {
			ignored, _ := l.formerlyIgnored([]difference{{path: dir, now: stamp{Mode: unix.S_IFDIR}}})
			return !ignored[dir]
		}
	}
	return false
}
