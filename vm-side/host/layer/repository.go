package layer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/filters"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/sandbox"
)

// Each repository of the project gets a git folder of its own in the copy. That borrows the user's
// objects, and has their refs, their index and a few harmless settings, but nothing else of their .git.

// SigningConfig is the file in a sandbox's home that says whether git signs there.
const SigningConfig = ".config/git/project"

// repository is one of the user's, and what the copy has been given of it.
type repository struct {
	// Watched has the files that change when the user's repository does. Seen has their stamps when the
	// fields below were read, and Given when the copy's git folder was last written.
	Watched     []string
	Seen, Given string
	Manifest    runproto.Manifest
	Config      string
	// Objects has the user's object folder, and those that it borrows from.
	Objects []string
	// Tracked has the ignored files that git tracks all the same, sorted. For an inner repository it has
	// all tracked files, because one around it may ignore any.
	Tracked []string

	// Base is what both agreed on last: the user's HEAD and refs, with their index as its Tree. Unmerged is
	// set if that index had a conflict, and Own has the stamps of the copy's git folder then.
	Base        runproto.Manifest
	Unmerged    bool
	Own         string
	GivenConfig string
	// Filtered has the files that LFS or another filter manages.
	Filtered map[string]filtered
}

func (l *Layer) project(dir string) (project.Project, error) {
	if dir == "." {
		return l.Project, nil
	}
	return project.Inner(filepath.Join(l.Project.Root, dir))
}

// repositoryOf returns the working tree that holds a path.
func (l *Layer) repositoryOf(name string) string {
	for dir := range fsutil.Parents(name) {
		if l.Repositories[dir] != nil {
			return dir
		}
	}
	return "."
}

func (l *Layer) isTracked(name string) bool {
	dir := l.repositoryOf(name)
	tracked := l.Repositories[dir].Tracked
	name = strings.TrimPrefix(name, dir+"/")
	_, isFile := slices.BinarySearch(tracked, name)
	i, _ := slices.BinarySearch(tracked, name+"/")
	return isFile || i < len(tracked) && strings.HasPrefix(tracked[i], name+"/")
}

// known returns the layer's own store.
func (l *Layer) known() (git.Store, error) {
	format := git.Format(cmp.Or(l.Repositories["."].Manifest.Format, string(git.SHA1)))
	if dir := l.dir + "/known"; !fsutil.Exists(dir + "/info/attributes") {
		return git.CreateStore(l.ctx, dir, format)
	}
	return git.OpenStore(l.ctx, l.dir+"/known", format), nil
}

func (l *Layer) lister(dir string) (git.Repo, error) {
	p, err := l.project(dir)
	store, storeErr := l.known()
	return p.Lister(l.ctx, store), errors.Join(err, storeErr)
}

// findRepositories adds the inner repositories whose .git is among paths.
func (l *Layer) findRepositories(paths []difference) error {
	for _, d := range paths {
		if dir := path.Dir(d.path); path.Base(d.path) == ".git" && d.parent.inside == plain && l.Repositories[dir] == nil {
			l.Repositories[dir] = &repository{}
		}
	}
	_, err := l.readRepositories()
	return err
}

// stamps describes files, and returns their newest change time.
func stamps(paths []string) (_ string, newest int64) {
	var text []byte
	for _, name := range paths {
		var s unix.Stat_t
		_ = unix.Stat(name, &s) // most need not exist
		text, newest = strconv.AppendInt(strconv.AppendUint(append(text, ' '), s.Ino, 36), s.Ctim.Nano(), 36), max(newest, s.Ctim.Nano())
	}
	return string(text), newest
}

func (r *repository) hasChanged() bool {
	now, _ := stamps(r.Watched)
	return r.Seen == "" || now != r.Seen
}

// readRepositories reads again those that have changed, and reports whether that affects what is ignored.
func (l *Layer) readRepositories() (rulesChanged bool, _ error) {
	if l.Repositories["."] == nil {
		l.Repositories["."] = &repository{}
	}
	for dir, r := range l.Repositories {
		if !r.hasChanged() {
			continue
		}
		l.unsaved = true
		before := *r
		p, err := l.project(dir)
		if err == nil {
			err = l.read(p, r)
		}
		if err != nil && dir == "." {
			return false, err
		} else if err != nil { // it is gone, broken or planted, and counts as plain files
			delete(l.Repositories, dir)
			l.discard(dir + "/.git")
		}
		rulesChanged = rulesChanged || before.Watched != nil && (err != nil || before.Manifest.Ignore != r.Manifest.Ignore || !slices.Equal(before.Tracked, r.Tracked))
	}
	return rulesChanged, nil
}

func (l *Layer) read(p project.Project, r *repository) error {
	settings, err := p.Settings(l.ctx)
	if err != nil {
		return err
	}
	r.Watched = watchedFiles(p, settings)
	seen, newest := stamps(r.Watched)
	settle(newest)
	var listing errgroup.Group
	r.Tracked = nil
	if p.GitDir != "" {
		listing.Go(func() (err error) {
			args := []string{"ls-files", "-z", "--cached"}
			if p.Root == l.Project.Root {
				args = append(args, "--ignored", "--exclude-standard")
			}
			r.Tracked, err = p.Repo(l.ctx).List(nil, args...)
			return err
		})
	}
	r.Manifest, err = p.Describe(l.ctx)
	if err := errors.Join(err, listing.Wait()); err != nil {
		return err
	}
	r.Seen, r.Config, r.Objects = seen, configFor(r.Manifest, settings), nil
	if p.GitDir != "" {
		shallow, _ := os.ReadFile(p.CommonDir() + "/shallow") // a whole history has no such file
		r.Manifest.Shallow, r.Objects = strings.Fields(string(shallow)), objectFolders(p.CommonDir()+"/objects")
	}
	return nil
}

func watchedFiles(p project.Project, settings []project.Setting) []string {
	files := []string{xdg.Home() + "/.gitconfig", xdg.ConfigHome() + "/git/config", xdg.ConfigHome() + "/git/ignore", p.Root + "/.git/HEAD"}
	for _, s := range settings {
		if s.Origin != "" {
			files = append(files, p.Absolute(s.Origin))
		}
		if s.Key == "core.excludesfile" {
			files = append(files, p.Absolute(s.Value))
		}
	}
	if common := p.CommonDir(); p.GitDir != "" {
		for _, name := range []string{"HEAD", "index", "packed-refs", "reftable", "shallow", "hooks", "info/exclude", "info/attributes", "objects/info/alternates"} {
			files = append(files, p.GitDir+"/"+name, common+"/"+name)
		}
		_ = filepath.WalkDir(common+"/refs", func(path string, entry fs.DirEntry, err error) error { // git renames a ref into its folder
			if err == nil && entry.IsDir() {
				files = append(files, path)
			}
			return nil
		})
	}
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

// objectFolders returns an object folder, and then those that it borrows from.
func objectFolders(first string) []string {
	dirs := []string{fsutil.Real(first)}
	for i := 0; i < len(dirs); i++ {
		text, _ := os.ReadFile(dirs[i] + "/info/alternates") // most have none
		for _, dir := range strings.Split(string(text), "\n") {
			if !filepath.IsAbs(dir) {
				dir = dirs[i] + "/" + dir
			}
			if dir := filepath.Clean(dir); !slices.Contains(dirs, dir) && fsutil.Exists(dir+"/pack") {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// configFor leaves out all that could hold a secret or name a program, except where the hooks are.
func configFor(m runproto.Manifest, users []project.Setting) string {
	// The copy's files have the times and sizes that the user's index knows, but other inodes.
	settings := slices.Concat(m.Settings, filters.Settings(m.Filters.Names), []string{
		"include.path", "~/" + SigningConfig, "core.bare", "false", "core.checkStat", "minimal", "core.trustCtime", "false",
		"core.sparseCheckout", strconv.FormatBool(m.Sparse), "gc.auto", "0", "maintenance.auto", "false", "submodule.active", ".",
	})
	for _, s := range users {
		section, rest, _ := strings.Cut(s.Key, ".")
		dot := strings.LastIndexByte(rest, '.')
		key := fmt.Sprintf(`%s "%s".%s`, section, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(rest[:max(dot, 0)]), rest[dot+1:])
		switch section + "." + rest[dot+1:] {
		case "core.hookspath", "core.sparsecheckoutcone", "pull.rebase", "push.default", "push.autosetupremote":
			settings = append(settings, s.Key, s.Value)
		case "branch.merge", "remote.fetch", "remote.promisor":
			settings = append(settings, key, s.Value)
		case "branch.remote", "remote.url":
			settings = append(settings, key, withoutSecrets(s.Value))
		}
	}
	return git.ConfigText(settings)
}

// withoutSecrets takes the login and the query out of an address. An SSH address keeps its user's name.
func withoutSecrets(address string) string {
	if !strings.Contains(address, "://") && !strings.Contains(address, "::") {
		return address
	}
	u, err := url.Parse(address)
	if err != nil || u.Opaque != "" {
		return ""
	}
	bare := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}
	if u.Scheme == "ssh" && u.User != nil {
		bare.User = url.User(u.User.Username())
	}
	return bare.String()
}

// Signing returns whether the user's git signs commits, and tags.
func (l *Layer) Signing() (commits, tags bool) {
	m := l.Repositories["."].Manifest
	return m.SignCommits, m.SignTags
}

// objectMounts shows a sandbox the objects that the git folder of the working tree dir borrows.
func (l *Layer) objectMounts(dir string) (mounts []sandbox.Mount) {
	for i, objects := range l.Repositories[dir].Objects {
		switch {
		case i == 0:
			mounts = append(mounts, sandbox.Mount{Kind: sandbox.ReadOnly, Source: objects, Target: "/.qubicle/objects/" + prefix(dir) + "users"})
		case !fsutil.Within(objects, l.Project.Root):
			mounts = append(mounts, sandbox.Mount{Kind: sandbox.ReadOnly, Source: objects, Target: objects})
		}
	}
	if dir == "." && len(mounts) > 0 {
		mounts = append(mounts, sandbox.Mount{Kind: sandbox.ReadOnly, Source: l.dir + "/known/objects", Target: "/.qubicle/objects/known"})
	}
	return mounts
}
