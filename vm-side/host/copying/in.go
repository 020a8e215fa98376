// Package copying is the host's side of qubicle cp. It packs what goes into a run, and checks
// and unpacks what comes out.
package copying

import (
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/private"
)

// Source is a file or folder of this machine.
type Source struct {
	// name is the last part of what the user typed, and path has no links in it.
	name, path string
}

// FindSource resolves a path that the user typed.
func FindSource(typed string) (Source, error) {
	absolute, err := filepath.Abs(typed)
	if err != nil {
		return Source{}, err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	return Source{filepath.Base(absolute), resolved}, err
}

// Send writes a tar whose first entry is the source, and in which links stay links. It leaves
// the private files in a folder out, and returns their paths.
func (s Source) Send(w io.Writer, limits runproto.Limits) (leftOut []string, err error) {
	files, leftOut, err := list(s.path, limits)
	if err != nil {
		return nil, err
	}
	return leftOut, archive.Write(w, func(out *archive.Writer) error {
		for _, file := range files {
			if err := out.AddPath(s.name+file[len(s.path):], file); err != nil {
				return err
			}
		}
		return nil
	})
}

// list returns source and all below it, apart from the private paths.
func list(source string, limits runproto.Limits) (files, leftOut []string, err error) {
	var tally snapshot.Tally
	rule, judges := private.Below(source), map[string]private.Folder{}
	err = filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return fmt.Errorf("%s is not a file, a folder or a link", untrusted.Name(file))
		case info.Mode().Type() != fs.ModeSymlink && unix.Access(file, unix.R_OK) != nil: // before the run gets a part of the copy
			return fmt.Errorf("nothing was copied, because %s cannot be read", untrusted.Name(file))
		case file != source && judges[filepath.Dir(file)].IsPrivate(entry.Name(), info.Mode()):
			leftOut = append(leftOut, file)
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		case entry.IsDir():
			judges[file] = rule.In(file)
		}
		files = append(files, file)
		tally.Add(file, info.Size())
		return tally.Check("the copy", limits)
	})
	return files, leftOut, err
}
