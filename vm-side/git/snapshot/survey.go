package snapshot

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash"
	"hash/fnv"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// MaxLeftOut paths are enough to see what happened.
const MaxLeftOut = 20

var ErrTooMany = errors.New("too many files")

// Scope says which untracked files a survey takes.
type Scope int

const (
	Everything Scope = iota
	NoNewFolders
	NothingNew
)

// Survey finds the files of a folder without reading them, so that a project
// past the limits is refused at once. The list is kept on disk.
type Survey struct {
	Tally
	// LeftOut has paths that no tree can hold.
	LeftOut []string
	// Sparse is set if the index marks files as not checked out.
	Sparse bool
	// Stamps changes when any file does.
	Stamps hash.Hash64

	// openInner returns the repository at root, unless it must be listed as plain files.
	openInner func(root string) (git.Repo, bool)
	Folder    *Folder
	limits    runproto.Limits
	// bare has no index, and lists a folder that is no repository.
	bare  git.Repo
	Scope Scope
	// ListIgnored puts some of the ignored paths into leftOut.
	ListIgnored bool
	// Skip is an absolute path that is never listed.
	Skip   string
	list   *os.File
	buffer *bufio.Writer
}

// NewSurvey starts an empty list, in a file of the store scratch.
func NewSurvey(folder *Folder, scratch git.Store, limits runproto.Limits, openInner func(root string) (git.Repo, bool)) (*Survey, error) {
	list, err := os.CreateTemp(scratch.Dir, "tmp-paths-")
	if err != nil {
		return nil, err
	}
	return &Survey{
		openInner: openInner, Folder: folder, limits: limits, bare: scratch.Repo,
		list: list, buffer: bufio.NewWriter(list), Stamps: fnv.New64a(),
	}, os.Remove(list.Name())
}

func (s *Survey) Close() { s.list.Close() }

// AddListed adds what repo lists for its working tree, which is at prefix: the
// tracked files and the untracked ones that are not ignored.
func (s *Survey) AddListed(repo git.Repo, prefix string) error {
	var previous string
	var nested, unreadable []string
	args := []string{"ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"}
	if s.Scope != Everything {
		args = append(args, "--directory", "--no-empty-directory")
	}
	err := repo.OnUnreadable(func(dir string) { unreadable = append(unreadable, dir) }).Records(nil, 0, func(record string) error {
		listed, err := parseListed(record)
		if err != nil {
			return err
		}
		name, isRepo := listed.name, listed.isFolder
		if listed.untracked && (s.Scope == NothingNew || s.Scope == NoNewFolders && isRepo) {
			s.LeaveOut(prefix + record[2:])
			return nil
		}
		s.Sparse = s.Sparse || listed.skipped && prefix == ""
		if name == previous { // a conflict is listed once for each side
			return nil
		}
		previous = name
		if isRepo {
			nested = append(nested, prefix+name)
			return nil
		}
		return s.Add(prefix + name)
	}, args...)
	for _, dir := range unreadable {
		s.LeaveOut(prefix + dir)
	}
	if err == nil && s.ListIgnored {
		err = repo.Records(nil, 0, func(name string) error {
			s.LeaveOut(prefix + name)
			return nil
		}, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
	}
	for _, dir := range nested {
		if err == nil {
			err = s.addNested(dir)
		}
	}
	return err
}

// listedPath is one record of git ls-files -t --stage --others.
type listedPath struct {
	name string
	// isFolder is set for a repository, and for a new folder that is listed as a whole.
	isFolder bool
	// skipped is set for a file that a sparse checkout leaves out.
	untracked, skipped bool
}

func parseListed(record string) (listedPath, error) {
	tag, rest, _ := strings.Cut(record, " ")
	if name, isFolder := strings.CutSuffix(rest, "/"); strings.HasPrefix(record, "?") && name != "" {
		return listedPath{name: name, isFolder: isFolder, untracked: true}, nil
	}
	e, err := git.ParseIndexEntry(rest)
	return listedPath{name: e.Path, isFolder: e.Mode == git.Submodule, skipped: tag == "S"}, err
}

// addNested adds a submodule or other inner repository as plain files.
func (s *Survey) addNested(dir string) error {
	if info, err := s.Folder.Lstat(dir); err != nil || info.Mode != git.Folder {
		return s.Add(dir)
	}
	root := filepath.Join(s.Folder.Root, dir)
	if inner, ok := s.openInner(root); ok {
		err := s.AddListed(inner, dir+"/")
		if _, broken := errors.AsType[*git.Error](err); !broken {
			return err
		}
	}
	return s.AddListed(s.bare.InWorkTree(root), dir+"/")
}

func (s *Survey) LeaveOut(name string) {
	const shown, cutByGit = 60, 4000
	if len(name) > cutByGit {
		name = untrusted.Clip(name, shown) + " (a path longer than the 4,095 bytes that Linux allows)"
	}
	if len(s.LeftOut) < MaxLeftOut {
		s.LeftOut = append(s.LeftOut, name)
	}
}

// AddAll adds a file, or a folder with all that it holds.
func (s *Survey) AddAll(name string) error {
	if info, err := s.Folder.Lstat(name); err != nil || info.Mode != git.Folder {
		return s.Add(name)
	}
	children, err := s.Folder.Names(name)
	for _, child := range children {
		if err == nil && child != ".git" {
			err = s.AddAll(path.Join(name, child))
		}
	}
	return err
}

func (s *Survey) Add(name string) error {
	if s.Skip != "" && fsutil.Within(s.Folder.Root+"/"+name, s.Skip) {
		return nil
	}
	info, err := s.Folder.Lstat(name)
	switch {
	case errors.Is(err, syscall.ENAMETOOLONG):
		s.LeaveOut(name)
		return nil
	case err != nil:
		return err
	case info.Mode == git.Absent || info.Mode == git.Folder:
		return nil
	case info.Mode == Special || !git.SafePath(name, info.Mode):
		s.LeaveOut(name)
		return nil
	}
	s.Tally.Add(name, info.Stat.Size)
	if s.Files > s.limits.Files {
		return ErrTooMany
	}
	stamp := []byte(name)
	for _, n := range []uint64{info.Stat.Ino, uint64(info.Stat.Size), uint64(info.Stat.Ctim.Nano())} {
		stamp = binary.BigEndian.AppendUint64(stamp, n)
	}
	s.Stamps.Write(stamp)
	_, err = s.buffer.WriteString(name + "\x00")
	return err
}

// Snapshot stores the files that were found, less those that omit names.
func (s *Survey) Snapshot(store git.Store, omit map[string]bool) (string, error) {
	if err := s.buffer.Flush(); err != nil {
		return "", err
	}
	var readErr error
	tree, err := s.Folder.Snapshot(store, s.paths(omit, &readErr))
	return tree, errors.Join(err, readErr)
}

func (s *Survey) paths(omit map[string]bool, readErr *error) iter.Seq[string] {
	return func(yield func(string) bool) {
		list := bufio.NewReader(io.NewSectionReader(s.list, 0, 1<<62))
		for {
			record, err := list.ReadString(0)
			if err != nil {
				if err != io.EOF {
					*readErr = err
				}
				return
			}
			if name := record[:len(record)-1]; !omit[name] && !yield(name) {
				return
			}
		}
	}
}

// Unstored returns the files that were found and whose content store lacks.
func (s *Survey) Unstored(store git.Store, omit map[string]bool) ([]Sized, error) {
	readErr := s.buffer.Flush()
	var entries []git.Entry
	for name := range s.paths(omit, &readErr) {
		entries = append(entries, git.Entry{Path: name})
	}
	if err := errors.Join(readErr, s.Folder.Hash(store.Format, entries)); err != nil {
		return nil, err
	}
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	stored, err := store.Sizes(ids)
	var files []Sized
	for _, e := range entries {
		if _, known := stored[e.ID]; !known {
			info, _ := s.Folder.Lstat(e.Path) // it has just been read
			files = append(files, Sized{e.Path, config.Size(info.Stat.Size)})
		}
	}
	return files, err
}
