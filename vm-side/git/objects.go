package git

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Walk calls each for every entry of a tree, folders included, with the size of blobs.
func (r Repo) Walk(tree string, each func(e Entry, size int64) error) error {
	return r.Records(nil, 0, func(record string) error {
		e, size, err := parseTreeEntry(record)
		if err != nil {
			return err
		}
		return each(e, size)
	}, "ls-tree", "--full-tree", "-r", "-t", "-l", "-z", tree)
}

// EachEntry is Walk without the sizes, which take a look-up for each file.
func (r Repo) EachEntry(tree string, each func(Entry)) error {
	return r.Records(nil, 0, func(record string) error {
		e, _, err := parseTreeEntry(strings.Replace(record, "\t", " 0\t", 1))
		if err == nil {
			each(e)
		}
		return err
	}, "ls-tree", "--full-tree", "-r", "-t", "-z", tree)
}

// Changes returns the files that differ between two trees, sorted by path. It takes their IDs, and no other names.
func (r Repo) Changes(from, to string) ([]Change, error) {
	changes, err := r.ChangesWithFolders(from, to, nil)
	return slices.DeleteFunc(changes, func(c Change) bool { return c.OldMode == Folder || c.NewMode == Folder }), err
}

// ChangesWithFolders is Changes with the folders too. A file that takes the place of a folder makes two changes.
// If refuse is set, it can end the comparison at any change, before the rest takes memory.
func (r Repo) ChangesWithFolders(from, to string, refuse func(Change) error) ([]Change, error) {
	if from == to {
		return nil, nil
	}
	changes, err := remember(r.ctx, "changes "+from+" "+to, func() (changes []Change, err error) {
		err = r.EachChange(nil, func(c Change) error {
			changes = append(changes, c)
			if refuse == nil {
				return nil
			}
			return refuse(c)
		}, "-t", from, to)
		return changes, err
	})
	return slices.Clone(changes), err
}

// NewObjects returns objects of the tree to, among them all that the tree from lacks. It reads only the folders in which they differ.
func (r Repo) NewObjects(from, to string) ([]string, error) {
	if from == to {
		return nil, nil
	}
	changes, err := r.ChangesWithFolders(from, to, nil)
	ids, old := []string{to}, map[string]bool{}
	for _, c := range changes {
		old[c.OldID] = true
		if c.NewMode != Absent && c.NewMode != Submodule {
			ids = append(ids, c.NewID)
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return old[id] }), err
}

// EachChange runs diff-tree with args and calls each for every change. It spares git reading the index.
func (r Repo) EachChange(stdin io.Reader, each func(Change) error, args ...string) error {
	return r.WithIndex("/proc/none").eachRaw(stdin, each, append([]string{"diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", "--ignore-submodules=none"}, args...)...)
}

// IndexChanges returns the changes that lead from the index to a tree.
func (r Repo) IndexChanges(to string) (changes []Change, err error) {
	err = r.eachRaw(nil, func(c Change) error {
		changes = append(changes, c)
		return nil
	}, "diff-index", "--cached", "-R", "-z", "--no-renames", "--ignore-submodules=none", to)
	return changes, err
}

func (r Repo) eachRaw(stdin io.Reader, each func(Change) error, args ...string) error {
	var change Change
	return r.Records(stdin, 0, func(record string) (err error) {
		if change.OldMode == "" {
			change, _, err = ParseRawChange(record)
			return err
		}
		change.Path = record
		err = each(change)
		change = Change{}
		return err
	}, args...)
}

// Blobs calls each with the content of every object of ids, in order.
func (r Repo) Blobs(ids []string, each func(i int, content io.Reader) error) error {
	return r.SizedBlobs(ids, func(i int, _ int64, content io.Reader) error { return each(i, content) })
}

// SizedBlobs is Blobs for a caller that needs each size before the content.
func (r Repo) SizedBlobs(ids []string, each func(i int, size int64, content io.Reader) error) error {
	if len(ids) == 0 {
		return nil
	}
	return r.Stream(Terminated(ids, '\n'), func(out *bufio.Reader) error {
		for i, id := range ids {
			header, err := out.ReadString('\n')
			if err != nil {
				return err
			}
			size, err := parseBlobHeader(header, id)
			if err != nil {
				return err
			}
			content := &io.LimitedReader{R: out, N: size}
			if err := each(i, size, content); err != nil {
				return err
			}
			if _, err := io.CopyN(io.Discard, out, content.N+1); err != nil {
				return err
			}
		}
		return nil
	}, "cat-file", "--batch", "--buffer")
}

// WriteTree stores the tree of the entries that fill passes to add, on top of the tree
// base if there is one. An Absent entry removes its path.
func (s Store) WriteTree(base string, fill func(add func(Entry)) error) (string, error) {
	dir, err := os.MkdirTemp(s.Dir, "tmp-index-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	list, err := os.Create(filepath.Join(dir, "entries"))
	if err != nil {
		return "", err
	}
	defer list.Close()
	buffer := bufio.NewWriter(list)
	none := strings.Repeat("0", 2*s.Format.NewHash().Size())
	err = fill(func(e Entry) {
		if e.Mode == Absent {
			e.ID = none
		}
		fmt.Fprintf(buffer, "%s %s\t%s\x00", e.Mode, e.ID, e.Path)
	})
	if err != nil {
		return "", err
	}
	if err := buffer.Flush(); err != nil {
		return "", err
	}
	if _, err := list.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	indexed := s.WithIndex(filepath.Join(dir, "index"))
	if base != "" {
		if err := indexed.Run(nil, nil, "read-tree", base); err != nil {
			return "", err
		}
	}
	if err := indexed.Run(list, nil, "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return indexed.Output("write-tree")
}

// TreeOf is WriteTree for a slice of entries.
func (s Store) TreeOf(base string, entries []Entry) (string, error) {
	return s.WriteTree(base, func(add func(Entry)) error {
		for _, e := range entries {
			add(e)
		}
		return nil
	})
}

// EditTree is like TreeOf, but reads only the folders of base that the entries change.
func (s Store) EditTree(base string, entries []Entry) (string, error) {
	if len(entries) == 0 {
		return base, nil
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var commands strings.Builder
	fmt.Fprintf(&commands, "commit refs/edit\ncommitter - <-> 0 +0000\ndata 0\nM %s %s \"\"\n", Folder, base)
	for _, e := range entries {
		if e.Mode == Absent {
			fmt.Fprintf(&commands, "D \"%s\"\n", quote.Replace(e.Path))
		} else {
			fmt.Fprintf(&commands, "M %s %s \"%s\"\n", e.Mode, e.ID, quote.Replace(e.Path))
		}
	}
	commands.WriteString("ls \"\"\n")
	listed, err := s.Filter(commands.String(), "fast-import", "--quiet", "--depth=0", "--force")
	if fields := strings.Fields(listed); err != nil || len(fields) == 3 {
		return append(fields, "", "", "")[2], err
	}
	return s.TreeOf("", nil) // git calls an empty tree missing
}

// NewCommits returns up to limit commits, newest first, that are reachable from tips but
// not from those that are known. A limit of -1 means no limit.
func (r Repo) NewCommits(known, tips []string, limit int) ([]string, error) {
	if len(tips) == 0 {
		return nil, nil
	}
	out, err := r.Output(slices.Concat([]string{"rev-list", "--max-count=" + strconv.Itoa(limit)}, tips, Excluding(known...), []string{"--"})...)
	return strings.Fields(out), err
}

// EachCommitChange calls each for every change, folders included, between a
// commit and any of its parents.
func (r Repo) EachCommitChange(commits []string, each func(Change) error) error {
	return r.EachChange(Terminated(commits, '\n'), each, "--stdin", "--root", "-m", "-t")
}

// EachSubmodule calls each for every submodule in the index.
func (r Repo) EachSubmodule(each func(Entry)) error {
	return r.Records(nil, 0, func(record string) error {
		if !strings.HasPrefix(record, string(Submodule)) {
			return nil
		}
		e, err := ParseIndexEntry(record)
		if err == nil {
			each(e)
		}
		return err
	}, "ls-files", "-z", "--stage")
}

// Sizes returns the size of each object of ids that the repository has.
func (r Repo) Sizes(ids []string) (map[string]int64, error) {
	sizes := map[string]int64{}
	err := r.Records(Terminated(ids, '\n'), '\n', func(line string) error {
		id, _, _ := strings.Cut(line, " ")
		if size, err := parseBlobHeader(line, id); err == nil {
			sizes[id] = size
		}
		return nil
	}, "cat-file", "--buffer", "--batch-check")
	return sizes, err
}

// Missing returns those of ids, one to a line, that the repository lacks.
func (r Repo) Missing(ids io.Reader) ([]string, error) {
	var missing []string
	err := r.Records(ids, '\n', func(line string) error {
		if id, ok := strings.CutSuffix(line, " missing"); ok {
			missing = append(missing, id)
		}
		return nil
	}, "cat-file", "--buffer", "--batch-check=%(objectname)")
	return missing, err
}

// Filtered returns those of paths whose attributes name a filter, such as LFS.
func (r Repo) Filtered(paths []string) (filtered []string, err error) {
	if len(paths) == 0 {
		return nil, nil
	}
	answers, err := r.List(Terminated(paths, 0), "check-attr", "-z", "--stdin", "filter")
	for answer := range slices.Chunk(answers, 3) {
		if value := answer[len(answer)-1]; value != "unspecified" && value != "unset" {
			filtered = append(filtered, answer[0])
		}
	}
	return filtered, err
}

// Ignored returns those of paths that the ignore rules match, whether they are tracked or not.
func (r Repo) Ignored(paths []string) (map[string]bool, error) {
	ignored, asked := map[string]bool{}, make([]string, len(paths))
	if len(paths) == 0 {
		return ignored, nil
	}
	for i, path := range paths {
		asked[i] = "./" + path // which keeps a leading colon literal
	}
	err := r.Without("GIT_LITERAL_PATHSPECS").Records(Terminated(asked, 0), 0, func(path string) error {
		ignored[strings.TrimPrefix(path, "./")] = true
		return nil
	}, "check-ignore", "--no-index", "-z", "--stdin")
	if No(err) {
		err = nil
	}
	return ignored, err
}
