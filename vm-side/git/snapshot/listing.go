package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// MaxLeftOut is how many omitted paths are reported.
const MaxLeftOut = 20

// ErrTooMany means that a Listing has more files than its limit.
var ErrTooMany = errors.New("too many files")

// Scope selects which untracked files a Listing includes.
type Scope int

// The scopes: all untracked files, only those outside new folders, or none.
const (
	Everything Scope = iota
	NoNewFolders
	NothingNew
)

// Listing finds the files of a folder without reading them, so that a project over the
// limits is refused at once. It keeps the list on disk.
type Listing struct {
	Tally
	// LeftOut has paths that no tree can hold.
	LeftOut []string
	// Sparse is set if the index marks files as not checked out.
	Sparse bool
	// Stamps changes when a file's size or change time does, unless the Folder remembers hashes.
	Stamps hash.Hash

	// openInner returns the repository at root, unless it must be listed as plain files.
	openInner func(root string) (git.Repo, bool)
	Folder    *Folder
	limits    runproto.Limits
	// bare has no index. It lists a folder that is not a repository.
	bare  git.Store
	Scope Scope
	// OnIgnored, if set, gets the ignored paths, but not what lies in an ignored folder.
	OnIgnored func(name string)
	// OnlyUntracked leaves out the files that the top repository tracks.
	OnlyUntracked bool
	// Within, if set, has the only paths at which the top repository is listed.
	Within []string
	// SkipUntracked, if set, names the paths that are neither listed nor reported, unless the
	// top repository tracks them.
	SkipUntracked func(name string) bool
	// Times, if set, gets a record for each file: its modification time in nanoseconds, a space, its path and a NUL.
	Times *bytes.Buffer
	// Skip is a path in the Folder that is never listed.
	Skip string
	// list is nil if only the ignored paths are wanted.
	list   *os.File
	buffer *bufio.Writer
	format git.Format
	// around has the repositories that hold the one being listed, by their prefixes.
	around map[string]git.Repo
	// outer has what those have said about the paths of inner ones: whether they ignore them.
	outer map[string]bool
}

// NewListing starts an empty list, in an unlinked file of the store scratch.
func NewListing(folder *Folder, scratch git.Store, limits runproto.Limits, openInner func(root string) (git.Repo, bool)) (*Listing, error) {
	list, err := os.CreateTemp(scratch.Dir, "tmp-paths-")
	if err != nil {
		return nil, err
	}
	return &Listing{
		openInner: openInner, Folder: folder, limits: limits, bare: scratch, format: scratch.Format,
		list: list, buffer: bufio.NewWriter(list), Stamps: sha256.New(), around: map[string]git.Repo{}, outer: map[string]bool{},
	}, os.Remove(list.Name())
}

// Reset empties the list.
func (l *Listing) Reset() error {
	l.Tally, l.LeftOut, l.Sparse = Tally{}, nil, false
	l.Stamps.Reset()
	clear(l.outer)
	l.buffer.Reset(l.list)
	if l.Times != nil {
		l.Times.Reset()
	}
	_, err := l.list.Seek(0, io.SeekStart)
	return errors.Join(err, l.list.Truncate(0))
}

// Close releases the list. It does not close Folder.
func (l *Listing) Close() { l.list.Close() }

// AddListed adds what repo lists for its working tree, which is at prefix: the
// tracked files and the untracked ones that are not ignored.
func (l *Listing) AddListed(repo git.Repo, prefix string) error {
	args := []string{"ls-files", "-z", "-t", "--others", "--exclude-standard"}
	if !l.OnlyUntracked || prefix != "" {
		args = append(args, "--stage")
	}
	if l.Scope != Everything {
		args = append(args, "--directory", "--no-empty-directory")
	}
	var within []string
	if prefix == "" {
		within = append([]string{"--"}, l.Within...)
	}
	var ignored []string
	var ignoring errgroup.Group
	if l.OnIgnored != nil {
		args := []string{"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"}
		if l.list != nil { // git then names only the top of a new folder in which all is ignored
			args = append(args, "--no-empty-directory")
		}
		ignoring.Go(func() (err error) {
			ignored, err = repo.List(nil, append(args, within...)...)
			return err
		})
	}
	err := l.addRecords(repo, prefix, func(repo git.Repo, each func(string) error) error {
		return repo.Records(nil, 0, each, append(args, within...)...)
	})
	if err := cmp.Or(ignoring.Wait(), err); err != nil {
		return err
	}
	for _, name := range ignored {
		if !l.skips(prefix + strings.TrimSuffix(name, "/")) {
			l.OnIgnored(prefix + name)
		}
	}
	return nil
}

// AddInParts is AddListed for a whole top repository in a git.Glance. It looks at the tracked files
// while git searches for the others, and so can miss a file that is added to the index in between.
func (l *Listing) AddInParts(repo git.Repo) error {
	go repo.Strays()
	return l.addRecords(repo, "", func(repo git.Repo, each func(string) error) error {
		if err := repo.Records(nil, 0, each, "ls-files", "-z", "-t", "--stage"); err != nil {
			return err
		}
		return repo.Untracked(each, "-t")
	})
}

// addRecords adds what list yields, as ls-files -t --stage --others prints it.
func (l *Listing) addRecords(repo git.Repo, prefix string, list func(git.Repo, func(string) error) error) error {
	var previous string
	var batch, nested, unreadable []string
	isUntracked := map[string]bool{}
	flush := func() (err error) {
		batch, err = l.withoutIgnored(prefix, batch, isUntracked)
		if err == nil && l.list != nil {
			err = l.addBatch(batch)
		}
		batch = batch[:0]
		return err
	}
	err := list(repo.OnUnreadable(func(dir string) { unreadable = append(unreadable, dir) }), func(record string) error {
		listed, err := parseListed(record)
		if err != nil {
			return err
		}
		name, isRepo := listed.name, listed.isFolder
		if (listed.untracked || prefix != "") && l.skips(prefix+name) {
			return nil
		}
		if listed.untracked && (l.Scope == NothingNew || l.Scope == NoNewFolders && isRepo) {
			l.LeaveOut(prefix + record[2:])
			return nil
		}
		l.Sparse = l.Sparse || listed.skipped && prefix == ""
		if name == previous { // a conflict is listed once for each side
			return nil
		}
		previous = name
		if listed.untracked && prefix != "" {
			isUntracked[prefix+name] = true
		}
		if isRepo {
			nested = append(nested, prefix+name)
			return nil
		}
		batch = append(batch, prefix+name)
		if len(batch) == statBatch {
			return flush()
		}
		return nil
	})
	if err == nil {
		err = flush()
	}
	if err == nil {
		nested, err = l.withoutIgnored(prefix, nested, isUntracked)
	}
	for _, dir := range unreadable {
		l.LeaveOut(prefix + dir)
	}
	l.around[prefix] = repo
	defer delete(l.around, prefix)
	for _, dir := range nested {
		if err == nil {
			err = l.addNested(dir)
		}
	}
	return err
}

func (l *Listing) skips(name string) bool { return l.SkipUntracked != nil && l.SkipUntracked(name) }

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
func (l *Listing) addNested(dir string) error {
	if info, err := l.Folder.Lstat(dir); err != nil || info.Mode != git.Folder {
		return l.Add(dir)
	}
	root := filepath.Join(l.Folder.Root, dir)
	if inner, ok := l.openInner(root); ok {
		err := l.AddListed(inner, dir+"/")
		if _, broken := errors.AsType[*git.Error](err); !broken {
			return err
		}
	}
	if l.bare.Dir == "" {
		return nil
	}
	return l.AddListed(l.bare.InWorkTree(root), dir+"/")
}

// LeaveOut adds name to LeftOut, unless that is full.
func (l *Listing) LeaveOut(name string) {
	const shown, cutByGit = 60, 4000
	if len(name) > cutByGit {
		name = untrusted.Clip(name, shown) + " (a path longer than the 4,095 bytes that Linux allows)"
	}
	if len(l.LeftOut) < MaxLeftOut {
		l.LeftOut = append(l.LeftOut, name)
	}
}

// AddAll adds a file, or a folder with all that it holds.
func (l *Listing) AddAll(name string) error { return l.addTrees([]string{name}) }

func (l *Listing) addTrees(names []string) error {
	for batch := range slices.Chunk(names, statBatch) {
		infos, errs := l.Folder.lstatAll(batch)
		for i, name := range batch {
			err := l.add(name, infos[i], errs[i])
			if err == nil && infos[i].Mode == git.Folder {
				err = l.addChildren(name)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Listing) addChildren(dir string) error {
	names, err := l.Folder.Names(dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == ".git" })
	for i := range names {
		names[i] = path.Join(dir, names[i])
	}
	return l.addTrees(names)
}

// Add adds one file or link, and skips a folder or a missing path. A path that no tree can
// hold goes to LeftOut. Add returns ErrTooMany once the list is over the limit.
func (l *Listing) Add(name string) error {
	info, err := l.Folder.Lstat(name)
	return l.add(name, info, err)
}

// statBatch is how many files are looked at side by side.
const statBatch = 1024

func (l *Listing) addBatch(names []string) error {
	infos, errs := l.Folder.lstatAll(names)
	for i, name := range names {
		if err := l.add(name, infos[i], errs[i]); err != nil {
			return err
		}
	}
	return nil
}

func (l *Listing) add(name string, info Info, err error) error {
	if l.list == nil || l.Skip != "" && fsutil.Within(name, l.Skip) {
		return nil
	}
	switch {
	case errors.Is(err, syscall.ENAMETOOLONG):
		l.LeaveOut(name)
		return nil
	case err != nil:
		return err
	case info.Mode == git.Absent || info.Mode == git.Folder:
		return nil
	case info.Mode == Special || !git.SafePath(name, info.Mode):
		l.LeaveOut(name)
		return nil
	}
	l.Tally.Add(name, info.Stat.Size)
	if l.Files > l.limits.Files {
		return ErrTooMany
	}
	stamp := l.Folder.memory.reliable(&info.Stat)
	record := appendRecord(l.buffer.AvailableBuffer(), stamp, info.Mode, name)
	if stamp == (Stamp{}) {
		l.Stamps.Write(record)
		fmt.Fprint(l.Stamps, info.Stat.Ino, info.Stat.Size, info.Stat.Ctim.Nano())
	}
	if l.Times != nil {
		l.Times.Write(append(append(append(strconv.AppendInt(l.Times.AvailableBuffer(), info.Stat.Mtim.Nano(), 10), ' '), name...), 0))
	}
	_, err = l.buffer.Write(record)
	return err
}

// Paths returns the set of listed paths.
func (l *Listing) Paths() (map[string]bool, error) {
	readErr, paths := l.buffer.Flush(), map[string]bool{}
	for r := range l.records(&readErr) {
		paths[r.path()] = true
	}
	return paths, readErr
}

// Snapshot stores the listed files, except those in omit, and returns their tree.
func (l *Listing) Snapshot(store git.Store, omit map[string]bool) (string, error) {
	readErr := l.buffer.Flush()
	tree, err := store.WriteTree("", l.Folder.storeFiles(store, l.entries(omit, &readErr)))
	return tree, errors.Join(err, readErr)
}

// SnapshotOnto stores the listed files, and returns the tree base with those files in it
// and without the paths in removed. Its cost does not depend on the size of base.
func (l *Listing) SnapshotOnto(store git.Store, base string, removed []string) (string, error) {
	readErr := l.buffer.Flush()
	var entries []git.Entry
	for _, name := range removed {
		entries = append(entries, git.Entry{Path: name, Mode: git.Absent})
	}
	err := l.Folder.storeFiles(store, l.entries(nil, &readErr))(func(e git.Entry) { entries = append(entries, e) })
	if err := errors.Join(err, readErr); err != nil {
		return "", err
	}
	return store.EditTree(base, entries)
}

// entries returns the listed files. Only those whose hashes are remembered have an ID.
func (l *Listing) entries(omit map[string]bool, readErr *error) iter.Seq[git.Entry] {
	return func(yield func(git.Entry) bool) {
		for r := range l.records(readErr) {
			if !omit[r.path()] && !yield(l.entry(r)) {
				return
			}
		}
	}
}

func (l *Listing) entry(r record) git.Entry {
	return git.Entry{Mode: r.mode(), ID: l.Folder.memory.find(r.stamp(), l.format), Path: r.path()}
}

func (l *Listing) records(readErr *error) iter.Seq[record] {
	return readRecords(io.NewSectionReader(l.list, 0, 1<<62), readErr)
}

// Unstored returns the files that were found and whose content store lacks.
func (l *Listing) Unstored(store git.Store, omit map[string]bool) ([]Sized, error) {
	readErr := l.buffer.Flush()
	entries := slices.Collect(l.entries(omit, &readErr))
	if err := errors.Join(readErr, l.Folder.Hash(store.Format, entries)); err != nil {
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
			info, _ := l.Folder.Lstat(e.Path) // it has just been read
			files = append(files, Sized{e.Path, config.Size(info.Stat.Size)})
		}
	}
	return files, err
}
