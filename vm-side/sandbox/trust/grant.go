package trust

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
)

// Grant records that a sandbox can write to a project. It is on disk before the
// command starts, and stays until the project has been scanned again after the
// command. While it exists, Check trusts only the paths that it protects.
type Grant struct {
	Root exact.String `json:"root"`
	// Protected has the paths that the sandbox cannot change, relative to Root and sorted.
	Protected exact.List `json:"protected"`
	// Init identifies the sandbox's first process, which outlives all its others.
	Init Process `json:"init"`
	// Scan is the state of the project before the command, from which package inplace finds
	// the new paths afterwards.
	Scan json.RawMessage `json:"scan"`

	file string
	lock *os.File
}

func grantDir() string { return filepath.Join(stateDir(), "running") }

// covers reports whether the sandbox can create or replace path.
func (g *Grant) covers(path string) bool {
	name, inside := strings.CutPrefix(path, string(g.Root)+"/")
	if !inside {
		return false
	}
	for above := name; above != "."; above = filepath.Dir(above) {
		if _, protected := slices.BinarySearch(g.Protected, above); protected {
			return false
		}
	}
	// The folders above a protected path cannot be replaced either.
	i, _ := slices.BinarySearch(g.Protected, name+"/")
	return i == len(g.Protected) || !strings.HasPrefix(g.Protected[i], name+"/")
}

// Save puts the grant on disk, and locks it until Remove or this process's end. It may be called again.
func (g *Grant) Save() error {
	slices.Sort(g.Protected)
	data, err := json.Marshal(g)
	if err != nil {
		return err
	}
	if g.lock == nil {
		g.file = filepath.Join(grantDir(), rand.Text()+".json")
	} else {
		defer g.lock.Close() // Init is alive meanwhile, so the grant does not look abandoned
	}
	err = errors.Join(os.MkdirAll(grantDir(), 0o700), fsutil.Touch(projectFile(string(g.Root))))
	if err == nil {
		err = fsutil.WriteAtomic(g.file, data)
	}
	if err == nil {
		g.lock, err = lock.Wait(g.file)
	}
	if err != nil {
		return failure.Hint(fmt.Errorf("cannot record which paths the command can write, so it did not run: %w", err),
			"make room there, or set XDG_STATE_HOME to a folder that you can write")
	}
	return nil
}

// Remove deletes the grant. The caller must first mark every path that the sandbox
// created.
func (g *Grant) Remove() error {
	if g.lock != nil {
		defer g.lock.Close()
	}
	if err := os.Remove(g.file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Abandoned returns the grants whose owner was killed and whose sandbox is gone,
// for the folder dir and for the projects above and below it.
func Abandoned(dir string) ([]*Grant, error) {
	grants, err := readGrants()
	return slices.DeleteFunc(grants, func(g *Grant) bool {
		return !fsutil.Overlap(dir, string(g.Root)) || lock.Held(g.file) || g.Init.Alive()
	}), err
}

func readGrants() ([]*Grant, error) {
	entries, err := os.ReadDir(grantDir())
	if err != nil && fsutil.Exists(grantDir()) {
		return nil, fmt.Errorf("cannot tell which files a sandbox has made: %w", err)
	}
	var grants []*Grant
	for _, entry := range entries {
		g := &Grant{file: filepath.Join(grantDir(), entry.Name())}
		data, err := os.ReadFile(g.file)
		if errors.Is(err, fs.ErrNotExist) || filepath.Ext(g.file) != ".json" {
			continue // its command has just ended, or has not started yet
		}
		if err != nil || json.Unmarshal(data, g) != nil || !filepath.IsAbs(string(g.Root)) {
			return nil, failure.Hint(fmt.Errorf("cannot tell which files a sandbox has made: %s is damaged", g.file),
				"look for git repositories that are not yours where you last used qubicle exec, then delete that file")
		}
		grants = append(grants, g)
	}
	return grants, nil
}
