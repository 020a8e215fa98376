// Package private decides which of the user's files a guest does not get. The same rule applies
// to the folders that a guest is shown, borrows or has copied: a file is private if its mode or
// its name says so.
package private

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
)

// umask is read while this program has one goroutine, because reading it means setting it.
var umask = func() fs.FileMode {
	mask := unix.Umask(0)
	unix.Umask(mask)
	return fs.FileMode(mask)
}()

const (
	othersRead fs.FileMode = unix.S_IROTH
	groupReads fs.FileMode = unix.S_IRGRP
)

// Rule judges all that lies below one folder. That folder itself has been chosen already.
type Rule struct {
	// readers has permission bits, of which every ordinary file there has one. It is 0 where
	// ordinary files are for the user alone, so that a mode says nothing.
	readers fs.FileMode
	system  bool
	// hidesCheckouts makes a folder private if it holds a .git.
	hidesCheckouts bool
}

// WithoutCheckouts returns the rule for a folder that the user has not chosen, and in which they may keep other projects.
func (r Rule) WithoutCheckouts() Rule {
	r.hidesCheckouts = true
	return r
}

// System is the rule for the folders that all users of the machine share.
var System = Rule{readers: othersRead, system: true}

// Below returns the rule for a folder of the user's. A mode counts there only if it is narrower
// than what the user's files get by default. The umask shows that default, and so do the modes
// at the top of the folder, which may have been made under another umask.
func Below(top string) Rule {
	var seen fs.FileMode
	if info, err := os.Stat(top); err == nil {
		seen = info.Mode()
	}
	if seen&othersRead == 0 {
		entries, _ := os.ReadDir(top) // if it cannot be read, nothing comes from it
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && entry.Type() != fs.ModeSymlink {
				seen |= info.Mode()
			}
		}
	}
	return ruleFor(seen)
}

// Own returns the rule for a folder in which the user keeps files of their own beside programs, such
// as ~/bin. Only the umask counts there, since to lock all that is in it means that all is private.
func Own() Rule { return ruleFor(othersRead | groupReads) }

func ruleFor(seen fs.FileMode) Rule {
	switch usual := seen &^ umask; {
	case usual&othersRead != 0:
		return Rule{readers: othersRead}
	case usual&groupReads != 0:
		return Rule{readers: othersRead | groupReads}
	}
	return Rule{}
}

func (r Rule) isNarrow(mode fs.FileMode) bool { return r.readers != 0 && mode&r.readers == 0 }

// Folder judges the entries of one folder.
type Folder struct {
	Rule
	dir string
	// inVirtualenv is the name of dir, if that lies directly in a virtualenv.
	inVirtualenv string
	isVirtualenv bool
}

// In returns the judge of what is directly in dir.
func (r Rule) In(dir string) Folder {
	f := Folder{Rule: r, dir: dir, isVirtualenv: IsVirtualenv(dir)}
	if name := filepath.Base(dir); (name == "bin" || name == "etc") && IsVirtualenv(filepath.Dir(dir)) {
		f.inVirtualenv = name
	}
	return f
}

// IsFile reports whether one file of the user's, which was not found below another folder, is private.
func IsFile(path string) bool {
	dir, name := filepath.Split(path)
	info, err := os.Stat(path)
	return err != nil || Below(dir).In(filepath.Clean(dir)).IsPrivate(name, info.Mode())
}

// IsVirtualenv reports whether dir is a virtualenv of Python's.
func IsVirtualenv(dir string) bool { return fsutil.Exists(dir + "/pyvenv.cfg") }

// virtualenvParts are what tools put at the top of a virtualenv. The rest is the user's own.
var virtualenvParts = []string{
	"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "man", "etc", "src", ".gitignore", ".lock", "CACHEDIR.TAG", ".tox-info.json",
}

// IsPrivate reports whether the entry with this name and mode is private. A link never is,
// because what it leads to is judged in its own place.
func (f Folder) IsPrivate(name string, mode fs.FileMode) bool {
	switch {
	case mode&fs.ModeSymlink != 0:
		return false
	case !mode.IsRegular() && !mode.IsDir(): // a socket or a pipe leads to one of the user's programs
		return true
	case f.isNarrow(mode):
		return true
	case f.isVirtualenv && !slices.Contains(virtualenvParts, name):
		return true
	case f.inVirtualenv == "etc" && name != "jupyter", f.inVirtualenv == "bin" && isActivation(name):
		return true
	case mode.IsDir():
		return slices.Contains(secretFolders, name) || f.hidesCheckouts && fsutil.Exists(f.dir+"/"+name+"/.git")
	}
	return f.hasSecretName(name, mode)
}

// activation matches the scripts in a virtualenv's bin that set up a shell, and copies of them.
// People add their passwords to those.
var activation = pattern.Lazy(`(?i)^(pre|post)?(de)?activate([._~].*)?$`)

func isActivation(name string) bool { return activation().MatchString(name) }

// InSecretFolder reports whether path lies below a folder that holds nothing but keys and logins.
func InSecretFolder(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool { return slices.Contains(secretFolders, name) })
}
