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

// tableName is the file in the agent's git folder that holds the table.
const tableName = "qubicle-filters.json"

// table has the two forms of each file.
type table struct {
	Format git.Format
	Files  []forms
}

type forms struct {
	Path            exact.String
	Stored, Working string
}

// Install configures the replacement filter in a guest's repository.
func Install(s runproto.Filters, repo git.Repo, gitDir string, format git.Format) error {
	if len(s.Names) == 0 {
		return nil
	}
	files, err := filteredFiles(s, repo)
	if err != nil {
		return err
	}
	data, err := json.Marshal(table{format, files})
	if err != nil {
		return err
	}
	config, err := os.OpenFile(filepath.Join(gitDir, "config"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	for _, name := range s.Names { // only the process key overrides a system-wide LFS filter
		if err == nil {
			_, err = fmt.Fprintf(config, "[filter %q]\n\tprocess = %s %s\n", name, sandbox.Guest, Command)
		}
	}
	return errors.Join(err, config.Close(), os.WriteFile(filepath.Join(gitDir, tableName), data, 0o666))
}

// Extend adds the forms of a newer state of the user's files to the table, if the repository has one.
func Extend(s runproto.Filters, repo git.Repo, gitDir string) error {
	var t table
	path := filepath.Join(gitDir, tableName)
	if data, _ := os.ReadFile(path); len(s.Names) == 0 || json.Unmarshal(data, &t) != nil {
		return nil //nolint:nilerr // it has no filter of ours
	}
	files, err := filteredFiles(s, repo)
	if err != nil {
		return err
	}
	known := map[forms]bool{}
	for _, f := range t.Files {
		known[f] = true
	}
	t.Files = append(t.Files, slices.DeleteFunc(files, func(f forms) bool { return known[f] })...)
	data, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return fsutil.WriteAtomic(path, data)
}

func filteredFiles(s runproto.Filters, repo git.Repo) ([]forms, error) {
	changes, err := repo.Changes(s.Stored, s.Working)
	if err != nil {
		return nil, err
	}
	differing := map[string]forms{}
	for _, c := range changes {
		if c.OldMode.Regular() && c.NewMode.Regular() {
			differing[c.Path] = forms{exact.String(c.Path), c.OldID, c.NewID}
		}
	}
	filtered, err := repo.Filtered(slices.Sorted(maps.Keys(differing)))
	files := make([]forms, len(filtered))
	for i, path := range filtered {
		files[i] = differing[path]
	}
	return files, err
}
