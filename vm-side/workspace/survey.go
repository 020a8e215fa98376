package workspace

import (
	"bufio"
	"context"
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

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
)

// maxLeftOut paths are enough to see what happened.
const maxLeftOut = 20

var errTooMany = errors.New("too many files")

// scope says which untracked files a survey takes.
type scope int

const (
	everything scope = iota
	noNewFolders
	nothingNew
)

// survey finds the files of a folder without reading them, so that a project
// past the limits is refused at once. The list is kept on disk.
type survey struct {
	Tally
	// leftOut has paths that no tree can hold.
	leftOut []string
	// sparse is set if the index marks files as not checked out.
	sparse bool
	// stamps changes when any file does.
	stamps hash.Hash64

	ctx    context.Context
	folder *Folder
	limits Limits
	// bare has no index, and lists a folder that is no repository.
	bare  git.Repo
	scope scope
	// namesIgnored puts some of the ignored paths into leftOut.
	namesIgnored bool
	// skip is an absolute path that is never listed.
	skip   string
	list   *os.File
	buffer *bufio.Writer
}

func newSurvey(ctx context.Context, folder *Folder, scratch git.Store, limits Limits) (*survey, error) {
	list, err := os.CreateTemp(scratch.Dir, "tmp-paths-")
	if err != nil {
		return nil, err
	}
	return &survey{
		ctx: ctx, folder: folder, limits: limits, bare: scratch.Repo,
		list: list, buffer: bufio.NewWriter(list), stamps: fnv.New64a(),
	}, os.Remove(list.Name())
}

func (s *survey) close() { s.list.Close() }

// addListed adds what repo lists for its working tree, which is at prefix: the
// tracked files and the untracked ones that are not ignored.
func (s *survey) addListed(repo git.Repo, prefix string) error {
	var previous string
	var nested, unreadable []string
	args := []string{"ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"}
	if s.scope != everything {
		args = append(args, "--directory", "--no-empty-directory")
	}
	err := repo.OnUnreadable(func(dir string) { unreadable = append(unreadable, dir) }).Records(nil, 0, func(record string) error {
		listed, err := parseListed(record)
		if err != nil {
			return err
		}
		name, isRepo := listed.name, listed.isFolder
		if listed.untracked && (s.scope == nothingNew || s.scope == noNewFolders && isRepo) {
			s.leaveOut(prefix + record[2:])
			return nil
		}
		s.sparse = s.sparse || listed.skipped && prefix == ""
		if name == previous { // a conflict is listed once for each side
			return nil
		}
		previous = name
		if isRepo {
			nested = append(nested, prefix+name)
			return nil
		}
		return s.add(prefix + name)
	}, args...)
	for _, dir := range unreadable {
		s.leaveOut(prefix + dir)
	}
	if err == nil && s.namesIgnored {
		err = repo.Records(nil, 0, func(name string) error {
			s.leaveOut(prefix + name)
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
func (s *survey) addNested(dir string) error {
	if info, err := s.folder.Lstat(dir); err != nil || info.Mode != git.Folder {
		return s.add(dir)
	}
	root := filepath.Join(s.folder.Root, dir)
	if inner, err := InnerUnverified(root); err == nil {
		err = s.addListed(inner.Repo(s.ctx), dir+"/")
		if _, broken := errors.AsType[*git.Error](err); !broken {
			return err
		}
	}
	return s.addListed(s.bare.InWorkTree(root), dir+"/")
}

func (s *survey) leaveOut(name string) {
	const shown, cutByGit = 60, 4000
	if len(name) > cutByGit {
		name = untrusted.Clip(name, shown) + " (a path longer than the 4,095 bytes that Linux allows)"
	}
	if len(s.leftOut) < maxLeftOut {
		s.leftOut = append(s.leftOut, name)
	}
}

// addAll adds a file, or a folder with all that it holds.
func (s *survey) addAll(name string) error {
	if info, err := s.folder.Lstat(name); err != nil || info.Mode != git.Folder {
		return s.add(name)
	}
	children, err := s.folder.Names(name)
	for _, child := range children {
		if err == nil && child != ".git" {
			err = s.addAll(path.Join(name, child))
		}
	}
	return err
}

func (s *survey) add(name string) error {
	if s.skip != "" && fsutil.Within(s.folder.Root+"/"+name, s.skip) {
		return nil
	}
	info, err := s.folder.Lstat(name)
	switch {
	case errors.Is(err, syscall.ENAMETOOLONG):
		s.leaveOut(name)
		return nil
	case err != nil:
		return err
	case info.Mode == git.Absent || info.Mode == git.Folder:
		return nil
	case info.Mode == Special || !git.SafePath(name, info.Mode):
		s.leaveOut(name)
		return nil
	}
	s.Add(name, info.Stat.Size)
	if s.Files > s.limits.Files {
		return errTooMany
	}
	stamp := []byte(name)
	for _, n := range []uint64{info.Stat.Ino, uint64(info.Stat.Size), uint64(info.Stat.Ctim.Nano())} {
		stamp = binary.BigEndian.AppendUint64(stamp, n)
	}
	s.stamps.Write(stamp)
	_, err = s.buffer.WriteString(name + "\x00")
	return err
}

// snapshot stores the files that were found, less those that omit names.
func (s *survey) snapshot(store git.Store, omit map[string]bool) (string, error) {
	if err := s.buffer.Flush(); err != nil {
		return "", err
	}
	var readErr error
	tree, err := s.folder.Snapshot(store, s.paths(omit, &readErr))
	return tree, errors.Join(err, readErr)
}

func (s *survey) paths(omit map[string]bool, readErr *error) iter.Seq[string] {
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
