// Package filters replaces the user's git filters, such as LFS and git-crypt, in the
// guest, because their programs and keys stay on the host. The guest has two versions of
// each filtered file: the one stored in the user's HEAD, and the one from the working
// tree. The replacement filter converts between those two, and passes all other content
// through. Without it, git would show those files as modified, and a reset would overwrite
// them with a pointer or ciphertext.
package filters

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox"
)

// Command is the argument that makes this program call Serve.
const Command = "_filter"

// TableName is the file in the agent's git folder that holds the table.
const TableName = "qubicle-filters.json"

// table has the two forms of each file.
type table struct {
	Format git.Format
	Files  []Forms
}

// Forms has the IDs of a file as git stores it, and as it is in the working tree.
type Forms struct {
	Path            exact.String
	Stored, Working string
}

// Install configures the replacement filter in a guest's repository.
func Install(s runproto.Filters, repo git.Repo, gitDir string, format git.Format) error {
	if len(s.Names) == 0 {
		return nil
	}
	files, err := filteredFiles(s, repo, repo)
	if err != nil {
		return err
	}
	config, err := os.OpenFile(filepath.Join(gitDir, "config"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = config.WriteString(git.ConfigText(Settings(s.Names)))
	return errors.Join(err, config.Close(), os.WriteFile(filepath.Join(gitDir, TableName), Table(format, files), 0o666))
}

// Settings returns the keys and values that replace the filters with these names.
func Settings(names []string) (settings []string) {
	for _, name := range names { // only the process key overrides a system-wide LFS filter
		settings = append(settings, fmt.Sprintf("filter %q.process", name), sandbox.Guest+" "+Command)
	}
	return settings
}

// Table returns the content of the file TableName.
func Table(format git.Format, files []Forms) []byte {
	data, _ := json.Marshal(table{format, files}) // it holds only strings
	return data
}

// Extend adds the forms of a newer state of the user's files to the table, if the repository has one.
// It reads the trees from sent, because the agent's git may have pruned them.
func Extend(s runproto.Filters, repo, sent git.Repo, gitDir string) error {
	var t table
	path := filepath.Join(gitDir, TableName)
	if data, _ := os.ReadFile(path); len(s.Names) == 0 || json.Unmarshal(data, &t) != nil {
		return nil //nolint:nilerr // it has no filter of ours
	}
	files, err := filteredFiles(s, repo, sent)
	if err != nil {
		return err
	}
	known := map[Forms]bool{}
	for _, f := range t.Files {
		known[f] = true
	}
	t.Files = append(t.Files, slices.DeleteFunc(files, func(f Forms) bool { return known[f] })...)
	return fsutil.WriteAtomic(path, Table(t.Format, t.Files))
}

func filteredFiles(s runproto.Filters, repo, trees git.Repo) ([]Forms, error) {
	changes, err := trees.Changes(s.Stored, s.Working)
	if err != nil {
		return nil, err
	}
	differing := map[string]Forms{}
	for _, c := range changes {
		if c.OldMode.Regular() && c.NewMode.Regular() {
			differing[c.Path] = Forms{exact.String(c.Path), c.OldID, c.NewID}
		}
	}
	filtered, err := repo.Filtered(slices.Sorted(maps.Keys(differing)))
	files := make([]Forms, len(filtered))
	for i, path := range filtered {
		files[i] = differing[path]
	}
	return files, err
}
