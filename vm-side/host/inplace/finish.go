package inplace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/sandbox/trust"
)

// Finish marks the held paths that the command created, and returns a description of each.
// If the sandbox was killed and may still be writing, Finish does nothing, and a later
// Recover marks them.
func (g *Guard) Finish() (planted []string, err error) {
	if g.grant == nil || !g.process.Emptied() && g.grant.Init.Alive() {
		return nil, nil
	}
	return markNewPaths(g.grant, g.before, g.folders)
}

// Recover does the work of Finish for the killed commands in projects at, above or below
// dir. It calls report for each project in which one of them left held paths.
func Recover(dir string, report func(root string, planted []string)) error {
	grants, err := trust.Abandoned(dir)
	if err != nil {
		return err
	}
	for _, grant := range grants {
		var before scan
		if err := json.Unmarshal(grant.Scan, &before); err != nil {
			return fmt.Errorf("cannot tell what a killed command has made: %w", err)
		}
		planted, err := markNewPaths(grant, before, loadFolders(string(grant.Root)))
		if len(planted) > 0 {
			report(string(grant.Root), planted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// markNewPaths scans the project again, marks the new held paths, and only then removes
// the grant.
func markNewPaths(grant *trust.Grant, before scan, folders *folders) (planted []string, err error) {
	after := folders.scan(before.referencedPaths())
	defer folders.save()
	maps.DeleteFunc(after.Held, before.has)
	planted, err = markPaths(folders.root, after.Held)
	if err := errors.Join(err, markPackages(folders.root, after)); err != nil {
		return planted, fmt.Errorf("cannot record what the command has made: %w", err)
	}
	return planted, grant.Remove()
}

// markPaths marks new held paths, and returns a description of each.
func markPaths(root string, paths map[exact.String]held) (planted []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		// The user may have added a working tree or a submodule while the command ran.
		h, path := paths[name], filepath.Join(root, string(name))
		if h.Kind == fs.ModeSocket || filepath.Base(path) == ".git" && h.Kind.IsRegular() && project.IsRegisteredCheckout(filepath.Dir(path)) {
			continue
		}
		planted = append(planted, untrusted.Name(string(name))+": "+h.Reason)
		if h.protected() {
			err = errors.Join(err, trust.Mark(path))
		}
	}
	return planted, err
}

func markPackages(root string, s scan) (err error) {
	for _, dir := range s.unscanned {
		err = errors.Join(err, trust.MarkContents(filepath.Join(root, dir)))
	}
	return err
}
