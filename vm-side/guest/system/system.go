// Package system carries what a setup has changed in the system, such as installed packages, to later runs.
// It runs as root in the guest's own container or machine, so an archive can harm nothing else.
package system

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/sandbox"
)

// Command is the argument that makes this program call Serve.
const Command = "_system"

// The things that Serve does.
const (
	Mark    = "mark"    // before the setup
	Record  = "record"  // after it
	Restore = "restore" // in a run that has its result
)

// Step returns the step that does one of those things.
func Step(action string) []sandbox.Step {
	return []sandbox.Step{{
		Name: "carrying over the setup's system changes", Cure: "run qubicle drop --caches, or take setup_inputs out of the profile",
		Program: sandbox.Program{Argv: []string{sandbox.Guest, Command, action}, AsRoot: true},
	}}
}

// listing starts the name of an entry that lists a changed folder. Whatever else is in the folder has been deleted.
const listing = "listing"

// Serve does what its argument says. The archive lies in the home folder, which is part of a setup's result.
func Serve() error {
	file := filepath.Join(os.Getenv("HOME"), ".qubicle-system.tar")
	switch os.Args[2] {
	case Mark: // its change time is the mark
		return os.WriteFile(file, nil, 0o600)
	case Record:
		return record(file)
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	return errors.Join(restore(archive.NewReader(bufio.NewReader(f), archive.Unlimited)), os.Remove(file))
}

// isSystem reports whether path belongs to the root file system, and is no place for temporary files.
func isSystem(path string, stat unix.Statx_t) bool {
	others := []string{"/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp", "/var/cache/apt/archives", runproto.Workspace, os.Getenv("HOME")}
	return path == "/" || !sandbox.IsMountPoint(stat) && !slices.Contains(others, path)
}

func nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

func record(file string) error {
	marked, markErr := sandbox.Statx(file)
	top, topErr := sandbox.Statx("/")
	f, err := os.Create(file)
	if err := cmp.Or(markErr, topErr, err); err != nil {
		return err
	}
	// An overlay copies every folder above a change. So one that is older than the overlay holds no change.
	var untouchedBefore int64
	var root unix.Statfs_t
	if unix.Statfs("/", &root) == nil && root.Type == unix.OVERLAYFS_SUPER_MAGIC && top.Mask&unix.STATX_BTIME != 0 {
		untouchedBefore = nanoseconds(top.Btime)
	}
	buffered := bufio.NewWriter(f)
	err = archive.Write(buffered, func(out *archive.Writer) error {
		out.Owners = true
		return filepath.WalkDir("/", func(path string, entry fs.DirEntry, _ error) error {
			stat, err := sandbox.Statx(path)
			switch skip := err != nil || !isSystem(path, stat) || nanoseconds(stat.Ctime) < untouchedBefore; {
			case skip && entry.IsDir():
				return fs.SkipDir
			case skip || nanoseconds(stat.Ctime) < nanoseconds(marked.Ctime):
				return nil
			}
			return add(out, path, entry)
		})
	})
	if err == nil {
		err = buffered.Flush()
	}
	return errors.Join(err, f.Close())
}

func add(out *archive.Writer, path string, entry fs.DirEntry) error {
	if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return nil
	}
	if err := out.AddPath(path, path); err != nil || !entry.IsDir() {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	if err != nil {
		return err
	}
	text := strings.NewReader(strings.Join(names, "/"))
	return out.Add(&archive.Header{Name: listing + path + "/.", Typeflag: archive.File, Size: text.Size()}, text)
}

// restore is no archive.Extract, because it deletes, sets owners and stays off this run's mounts.
func restore(untrustedArchive *archive.Reader) error {
	for {
		header, err := untrustedArchive.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if dir, isListing := strings.CutPrefix(header.Name, listing); isListing {
			err = removeUnlisted(dir, untrustedArchive)
		} else {
			err = create(header, untrustedArchive)
		}
		if err != nil {
			return fmt.Errorf("cannot restore %q: %w", header.Name, err)
		}
	}
}

func removeUnlisted(dir string, list io.Reader) error {
	text, err := io.ReadAll(list)
	listed := map[string]bool{}
	for name := range strings.SplitSeq(string(text), "/") {
		listed[name] = true
	}
	entries, readErr := os.ReadDir(dir)
	for _, entry := range entries {
		if !listed[entry.Name()] {
			remove(filepath.Join(dir, entry.Name()))
		}
	}
	return cmp.Or(err, readErr)
}

// remove is os.RemoveAll that leaves this run's mounts, and the folders above them.
func remove(path string) {
	if stat, err := sandbox.Statx(path); err == nil && isSystem(path, stat) {
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			_ = removeUnlisted(path, strings.NewReader(""))
		}
		_ = os.Remove(path)
	}
}

func create(header *archive.Header, content io.Reader) (err error) {
	path := header.Name
	if stat, err := sandbox.Statx(path); err == nil && !isSystem(path, stat) {
		return nil
	} else if header.Typeflag != archive.Folder || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		remove(path)
	}
	switch header.Typeflag {
	case archive.Symlink:
		if err := os.Symlink(header.Linkname, path); err != nil {
			return err
		}
		return os.Lchown(path, header.Uid, header.Gid)
	case archive.Folder:
		err = os.MkdirAll(path, 0o700)
	default:
		var f *os.File
		f, err = os.Create(path)
		if err == nil {
			_, err = io.Copy(f, content)
			err = errors.Join(err, f.Close())
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chown(path, header.Uid, header.Gid), os.Chmod(path, header.FileInfo().Mode()), os.Chtimes(path, header.ModTime, header.ModTime))
}
