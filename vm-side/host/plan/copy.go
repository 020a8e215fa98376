package plan

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox/trust"
)

// maxCopied limits the total size of copy, which is meant for settings and instructions.
// Larger files belong in read_only.
const maxCopied = 8 << 20

// copier reads the files and folders of the home that the profile's copy key lists. It follows
// links, because dotfiles are often links.
type copier struct {
	// named has the entries of copy, and secrets the files with the gateway's and the vault's keys.
	named, secrets []string
	keys           knownKeys

	files   []runproto.File
	leftOut []string
	total   int64
}

// readCopied returns the files to copy, and the private paths that it has left out.
func readCopied(paths, secrets []string) (files []runproto.File, leftOut []string, err error) {
	if len(paths) == 0 {
		return nil, nil, nil
	}
	c := copier{named: paths, secrets: secrets, keys: findKeys(secrets)}
	for _, path := range paths {
		if err := c.add(path, path, private.Below(xdg.Expand(path))); err != nil {
			return nil, nil, err
		}
	}
	return c.files, c.leftOut, nil
}

// add reads path, which is the entry top or lies below it.
func (c *copier) add(path, top string, rule private.Rule) error {
	full := xdg.Expand(path)
	info, err := os.Stat(full)
	if err != nil {
		return failure.Hint(fmt.Errorf("copy: %w", err), "create it, or take it out of copy in the profile")
	}
	if err := trust.CheckLinks(full); err != nil {
		return fmt.Errorf("copy: %w", err)
	}
	switch {
	case slices.Contains(c.secrets, fsutil.Real(full)):
		return failure.Hint(fmt.Errorf("copy would give the key %s to the agent", path), "name the other files one by one")
	case path != top && slices.Contains(c.named, path): // it has a turn of its own
		return nil
	case path != top && isPrivate(full, xdg.Expand(top), info.Mode(), rule):
		c.leftOut = append(c.leftOut, full)
		return nil
	}
	c.total += info.Size()
	if c.total > maxCopied {
		return failure.Hint(fmt.Errorf("copy: more than %s, at %s", config.Size(maxCopied), path), "name large things in read_only instead")
	}
	if info.IsDir() {
		return c.addFolder(path, top, rule)
	}
	if !info.Mode().IsRegular() {
		return nil
	}
	content, err := os.ReadFile(full)
	switch {
	case err != nil:
		return fmt.Errorf("copy: %w", err)
	case path != top && (c.keys.areIn(string(content)) || setsKey(path, string(content))):
		c.leftOut = append(c.leftOut, full)
	default:
		c.files = append(c.files, runproto.File{Path: exact.String(strings.TrimPrefix(path, "~/")), Content: content, Executable: info.Mode()&0o100 != 0})
	}
	return nil
}

func (c *copier) addFolder(path, top string, rule private.Rule) error {
	entries, err := os.ReadDir(xdg.Expand(path))
	if err != nil {
		return fmt.Errorf("copy: %w", err)
	}
	for _, entry := range entries {
		if err := c.add(path+"/"+entry.Name(), top, rule); err != nil {
			return err
		}
	}
	return nil
}

// isPrivate judges a path below top by its own name, and by the place where its links lead.
func isPrivate(path, top string, mode fs.FileMode, rule private.Rule) bool {
	resolved := fsutil.Real(path)
	for _, name := range config.Credentials() {
		if dir := fsutil.Real(filepath.Join(xdg.Home(), name)); fsutil.Within(resolved, dir) && !fsutil.Within(fsutil.Real(top), dir) {
			return true
		}
	}
	return slices.ContainsFunc([]string{path, resolved}, func(path string) bool {
		return rule.In(filepath.Dir(path)).IsPrivate(filepath.Base(path), mode)
	})
}
