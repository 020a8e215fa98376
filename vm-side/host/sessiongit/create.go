package sessiongit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// realDir is where the sandbox can read the user's git folder.
const realDir = "/.qubicle/git"

// Repository is the pair of the user's repository and a session's private one.
type Repository struct {
	// Dir is the private git folder.
	Dir string

	project project.Project
	// scratch is a folder of the host's alone.
	scratch string
	format  git.Format
	limits  runproto.Limits
	session store.Record

	// base is the state on which the two last agreed.
	base state
	// The user's branch when they last chose one, and those that the session made, may move forward.
	usersBranch string
	made        map[string]bool
	kept        keptWork
}

// Create makes the private git folder dir for a session. Signs says what the vault can sign.
func Create(ctx context.Context, p project.Project, session store.Record, dir, scratch string, limits runproto.Limits, signs func() (commits, tags bool)) (*Repository, error) {
	manifest, err := p.Describe(ctx)
	if err != nil {
		return nil, err
	}
	r := &Repository{Dir: dir, project: p, scratch: scratch, format: git.Format(manifest.Format), limits: limits, session: session, made: map[string]bool{}}
	r.base, err = r.read(p.Repo(ctx).Run)
	if err != nil {
		return nil, err
	}
	r.usersBranch = r.base.head

	commits, tags := signs()
	config := slices.Concat(
		[]string{"include.path", realDir + "/config", "include.path", "~/" + launch.GitConfig}, // the second has the vault's settings
		manifest.Settings,
		[]string{"commit.gpgSign", strconv.FormatBool(manifest.SignCommits && commits), "tag.gpgSign", strconv.FormatBool(manifest.SignTags && tags)},
		[]string{"core.bare", "false", "core.sparseCheckout", strconv.FormatBool(manifest.Sparse), "gc.auto", "0", "maintenance.auto", "false"},
	)
	files := map[string]string{"HEAD": r.base.head + "\n", "config": git.ConfigText(config), "info/exclude": string(manifest.Ignore)}
	if strings.HasPrefix(r.base.head, "refs/") {
		files["HEAD"] = "ref: " + files["HEAD"]
	}
	var packed strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r.base.refs)) {
		fmt.Fprintln(&packed, r.base.refs[name], name)
	}
	files["packed-refs"] = packed.String()
	shared, _ := fs.Glob(os.DirFS(p.GitDir), "sharedindex.*") // the pattern is valid
	from := map[string]string{"info/attributes": p.CommonDir()}
	for _, name := range append(shared, "index", "info/sparse-checkout") {
		from[name] = p.GitDir
	}
	for name, folder := range from {
		if content, err := os.ReadFile(filepath.Join(folder, name)); err == nil {
			files[name] = string(content)
		}
	}
	if err := git.Init(dir, r.format, files); err != nil {
		return nil, err
	}
	return r, r.borrow()
}

// borrow gives the private folder the objects, submodules and hooks of the real one.
func (r *Repository) borrow() error {
	var err error
	for _, name := range []string{"objects/info", "refs/heads", "refs/tags", "hooks"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(r.Dir, name), 0o777))
	}
	err = errors.Join(err, os.WriteFile(filepath.Join(r.Dir, "objects/info/alternates"), []byte(realDir+"/objects\n"), 0o666))
	if shallow, readErr := os.ReadFile(r.project.CommonDir() + "/shallow"); readErr == nil {
		err = errors.Join(err, os.WriteFile(r.Dir+"/shallow", shallow, 0o666))
	}
	if info, statErr := os.Stat(r.project.GitDir + "/index"); statErr == nil { // git compares the files' times with it
		err = errors.Join(err, os.Chtimes(r.Dir+"/index", time.Time{}, info.ModTime()))
	}
	if hooks := r.project.CommonDir() + "/hooks"; fsutil.Exists(hooks + "/") {
		err = errors.Join(err, folders.CopyAll(hooks, r.Dir+"/hooks"))
	}
	return err
}

// Mounts puts the private folder in the place of the real one.
func (r *Repository) Mounts() []sandbox.Mount {
	mounts := []sandbox.Mount{
		{Kind: sandbox.Writable, Source: r.Dir, Target: r.project.GitDir},
		{Kind: sandbox.ReadOnly, Source: fsutil.Real(r.project.CommonDir()), Target: realDir},
	}
	if modules := r.project.GitDir + "/modules"; fsutil.Exists(modules) {
		mounts = append(mounts, sandbox.Mount{Kind: sandbox.ReadOnly, Source: modules, Target: modules})
	}
	return mounts
}

// maxWatched bounds the folders of refs that are watched in each repository.
const maxWatched = 1000

// Watched returns the folders in which a change calls for Sync.
func (r *Repository) Watched() (dirs []string) {
	common := fsutil.Real(r.project.CommonDir())
	for _, top := range []string{r.Dir + "/refs", common + "/refs", common + "/reftable"} {
		count := 0
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error { // which follows no link
			if err == nil && entry.IsDir() {
				dirs, count = append(dirs, path), count+1
			}
			if count == maxWatched {
				return fs.SkipAll
			}
			return nil
		})
	}
	return append(dirs, r.Dir, r.project.GitDir, common)
}
