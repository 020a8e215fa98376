package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox/scratch"
	"qubicle/vm-side/sandbox/trust"
)

// borrowedCaches returns the folders of the home that the profile borrows and that exist. The
// configuration has checked their names, and this checks where their links lead.
func borrowedCaches(profile config.Profile, project string, secrets []string) (caches []string, err error) {
	for _, entry := range slices.Sorted(slices.Values(profile.NamedBorrow())) {
		name := string(entry)
		if !strings.HasPrefix(name, "~/") || slices.ContainsFunc(caches, func(outer string) bool { return fsutil.Within(name, outer) }) {
			continue
		}
		info, err := os.Stat(xdg.Expand(name))
		switch {
		case errors.Is(err, fs.ErrNotExist): // a cache that is still empty
			continue
		case err == nil && !info.IsDir():
			err = failure.Hint(fmt.Errorf("%s is no folder", name), "name a file in copy")
		case err == nil:
			err = cmp.Or(checkCache(name, project, secrets), trust.CheckLinks(xdg.Expand(name)))
		}
		if err != nil {
			return nil, profile.ErrorAt(fmt.Errorf("borrow: %w", err), "borrow")
		}
		caches = append(caches, name)
	}
	return caches, nil
}

func checkCache(name, project string, secrets []string) error {
	dir := fsutil.Real(xdg.Expand(name))
	if fsutil.Within(fsutil.Real(xdg.Home()), dir) {
		return failure.Hint(fmt.Errorf("%s leads to the whole home folder", name), "name each cache")
	}
	if fsutil.Overlap(dir, project) {
		return failure.Hint(fmt.Errorf("%s overlaps the project, and could show the agent its ignored files", name),
			"name a folder of the project from its top, like \"node_modules\"")
	}
	for _, secret := range config.Credentials() {
		if fsutil.Overlap(dir, fsutil.Real(filepath.Join(xdg.Home(), secret))) {
			return config.CredentialError(name, secret)
		}
	}
	for _, private := range append([]string{xdg.State(), xdg.Cache(), xdg.ConfigHome() + "/qubicle"}, secrets...) {
		if fsutil.Overlap(dir, fsutil.Real(private)) {
			return failure.Hint(fmt.Errorf("%s would show the agent %s", name, untrusted.Name(private)), "name a narrower folder, or move that one")
		}
	}
	if fsutil.Within(fsutil.Real(scratch.Parent()), dir) {
		return failure.Hint(fmt.Errorf("%s holds $TMPDIR, where other runs keep their files", name), "name a narrower folder")
	}
	return nil
}
