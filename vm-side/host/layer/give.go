package layer

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/filters"
	"qubicle/vm-side/git/notes"
	"qubicle/vm-side/host/project"
)

// maxLooseRefs bounds what is read of the copy's git folder.
const maxLooseRefs = 10_000

// filtered has the IDs of a file under a filter, as the user's index has it and as a checkout would make it.
type filtered struct{ Stored, Working string }

// ownStamps changes when a command changes HEAD, the index, a branch or the stash of the git folder in dir.
func (l *Layer) ownStamps(dir string) (_ string, newest int64) {
	gitDir := below(dir, ".git")
	entries, err := folders.List(l.folders[copied], gitDir+"/refs/heads", &runproto.Limits{Files: maxLooseRefs, Size: math.MaxInt64}, nil)
	for _, name := range slices.Concat([]string{"HEAD", "index", "packed-refs", "logs/" + runproto.Stash}, git.StoppedMarks) {
		entries = append(entries, folders.Stat(l.folders[copied], gitDir+"/"+name))
	}
	hash := fnv.New128a()
	fmt.Fprint(hash, err)
	for _, e := range entries {
		fmt.Fprint(hash, e.Path, stampOf(e))
		newest = max(newest, e.Changed)
	}
	return string(hash.Sum(nil)), newest
}

func (l *Layer) settledStamps(dir string) string {
	own, newest := l.ownStamps(dir)
	settle(newest)
	return own
}

// giveGit brings the copy's git folders up to date, except for one whose own changes have yet to go outward.
func (l *Layer) giveGit() error {
	for dir, r := range l.Repositories {
		if len(r.Objects) == 0 {
			continue
		}
		own, _ := l.ownStamps(dir)
		isPending := dir == "." && own != r.Own && r.Own != ""
		if isPending || r.Given == r.Seen && own == r.Own {
			continue
		}
		err := l.give(dir, r)
		if err != nil && !errors.Is(err, fs.ErrExist) { // a command may have damaged it
			l.discard(below(dir, ".git"))
			err = l.give(dir, r)
		}
		if errors.Is(err, fs.ErrExist) {
			l.Say("git in the sandbox is not up to date with yours, because it has or has left %s", untrusted.Name(below(dir, ".git/index.lock")))
		} else if err != nil {
			return fmt.Errorf("cannot give the command a git folder of its own: %w", err)
		}
	}
	return nil
}

func (l *Layer) give(dir string, r *repository) error {
	p, err := l.project(dir)
	if err != nil {
		return err
	}
	gitDir := below(dir, ".git")
	if !l.stamp(copied, gitDir+"/objects/info/alternates").isFile() {
		r.GivenConfig, r.Base.Shared = "", nil
	}
	files, base, err := l.readGit(p, dir, r)
	if err != nil {
		return err
	}
	if err := l.inCopy(gitDir+"/index.lock", func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0) }); err != nil {
		return err
	}
	defer l.discard(gitDir + "/index.lock")
	l.removeOutdatedRefs(gitDir, r.Base.Shared, base.Shared)
	for _, name := range []string{"objects/pack", "refs/heads", "refs/tags"} {
		err = errors.Join(err, l.inCopy(gitDir+"/"+name+"/x", func(int, string) error { return nil }))
	}
	for name, content := range files {
		err = errors.Join(err, l.writeGitFile(gitDir+"/"+name, content))
	}
	if matchesAny(l.Profile.Include, gitDir+"/hooks") && dir == "." {
		err = errors.Join(err, l.giveHooks(p))
	}
	if err != nil {
		return err
	}
	r.Given, r.GivenConfig, r.Base, r.Own, l.unsaved = r.Seen, r.Config, base, l.settledStamps(dir), true
	return nil
}

// gitFile has no content if the file is to be removed.
type gitFile struct {
	content  []byte
	modified time.Time
}

// readGit returns the files of a git folder for the user's repository, at a moment when their git is not changing it.
func (l *Layer) readGit(p project.Project, dir string, r *repository) (files map[string]gitFile, base runproto.Manifest, err error) {
	for tries := 1; ; tries++ {
		files, base, err = l.readGitOnce(p, dir, r)
		if err != nil || tries == 5 || !r.hasChanged() && !fsutil.Exists(p.GitDir+"/index.lock") {
			return files, base, err
		}
		time.Sleep(10 * time.Millisecond)
		if err := l.read(p, r); err != nil {
			return nil, base, err
		}
	}
}

func (l *Layer) readGitOnce(p project.Project, dir string, r *repository) (map[string]gitFile, runproto.Manifest, error) {
	m := r.Manifest
	base := runproto.Manifest{Format: m.Format, Repository: true, Head: m.Head, Branch: m.Branch, Shallow: m.Shallow}
	texts := map[string]string{"HEAD": m.Head + "\n", "info/exclude": string(m.Ignore), "shallow": strings.Join(append(slices.Clip(m.Shallow), ""), "\n")}
	if m.Branch != "" {
		texts["HEAD"] = "ref: " + string(m.Branch) + "\n"
	}
	if r.Config != r.GivenConfig { // a command's own settings stay until then
		texts["config"] = r.Config + git.Format(m.Format).Config()
	}
	for _, mount := range l.objectMounts(dir) {
		texts["objects/info/alternates"] += mount.Target + "\n"
	}
	var packed strings.Builder
	err := p.Repo(l.ctx).Records(nil, '\n', func(line string) error {
		fields := strings.Split(line, " ")
		if len(fields) == 3 && fields[2] != "" {
			texts[fields[1]] = "ref: " + fields[2] + "\n"
		} else if len(fields) == 3 {
			fmt.Fprintln(&packed, fields[0], fields[1])
			base.Shared = append(base.Shared, runproto.Ref{Name: fields[1], ID: fields[0]})
		}
		return nil
	}, "for-each-ref", "--format=%(objectname) %(refname) %(symref)", "refs/heads/", "refs/tags/", "refs/remotes/", "refs/notes/")
	texts["packed-refs"] = packed.String()
	files := map[string]gitFile{}
	for name, text := range texts {
		files[name] = gitFile{content: []byte(text)}
	}
	shared, _ := fs.Glob(os.DirFS(p.GitDir), "sharedindex.*") // the pattern is valid
	for _, name := range append(shared, "index", "info/sparse-checkout", "info/attributes") {
		path := p.GitDir + "/" + name
		if name == "info/attributes" {
			path = p.CommonDir() + "/" + name
		}
		files[name] = gitFile{}
		if info, err := os.Stat(path); err == nil { // git compares the files' times with that of the index
			content, _ := os.ReadFile(path) // readGit notices a change
			files[name] = gitFile{content, info.ModTime()}
		}
	}
	if err == nil && dir == "." {
		base.Tree, err = l.readIndex(r, files)
	}
	return files, base, err
}

// readIndex stores the tree of the user's index, and adds the table of the files that a filter manages.
func (l *Layer) readIndex(r *repository, files map[string]gitFile) (tree string, err error) {
	known, err := l.known()
	index := l.own + "/index"
	defer os.Remove(index)
	if content := files["index"].content; err == nil && len(content) > 0 {
		err = os.WriteFile(index, content, 0o600)
	}
	if err != nil {
		return "", err
	}
	repo := l.Project.Repo(l.ctx).WithIndex(index).With("GIT_OBJECT_DIRECTORY="+known.Objects()).Borrowing(r.Objects[0]).Configured("core.splitIndex", "false")
	tree, err = repo.Output("write-tree", "--missing-ok")
	r.Unmerged = err != nil
	if r.Unmerged {
		tree, err = repo.Output("rev-parse", "HEAD^{tree}")
	}
	var forms []filters.Forms
	if err == nil && l.mayHaveFilters(r, files["info/attributes"].content) {
		forms, err = l.findFiltered(r, repo, known, tree)
	}
	files[filters.TableName] = gitFile{content: filters.Table(known.Format, forms)}
	return tree, err
}

func (l *Layer) mayHaveFilters(r *repository, attributes []byte) bool {
	l.top.each(".", func(name string, n, _ *node) bool {
		if path.Base(name) == ".gitattributes" {
			attributes = append(slices.Clip(attributes), l.readSmall(users, name)...)
		}
		return n.class == plain
	})
	return len(r.Manifest.Filters.Names) > 0 && bytes.Contains(attributes, []byte("filter="))
}

// findFiltered stores the working form of each such file, so that the sandbox needs neither the filter nor its key.
func (l *Layer) findFiltered(r *repository, repo git.Repo, known git.Store, tree string) (forms []filters.Forms, _ error) {
	stored := map[string]string{}
	err := repo.EachEntry(tree, func(e git.Entry) {
		if n := l.find(e.Path); e.Mode.Regular() && n != nil && n.class == plain {
			stored[e.Path] = e.ID
		}
	})
	paths, filterErr := repo.Filtered(slices.Collect(maps.Keys(stored)))
	edited, editedErr := l.Project.Repo(l.ctx).List(nil, "diff-files", "-z", "--name-only")
	now := map[string]filtered{}
	var unedited []string
	for _, name := range paths {
		switch old := r.Filtered[name]; {
		case old.Stored == stored[name]:
			now[name] = old
		case slices.Contains(edited, name):
			now[name] = filtered{stored[name], l.smudge(known, name, stored[name])}
		default:
			unedited = append(unedited, name)
		}
	}
	entries, storeErr := l.folders[users].Store(known, unedited)
	for _, e := range entries {
		now[e.Path] = filtered{stored[e.Path], e.ID}
	}
	r.Filtered = now
	for name, f := range now {
		if f.Working != "" {
			forms = append(forms, filters.Forms{Path: exact.String(name), Stored: f.Stored, Working: f.Working})
		}
	}
	return forms, errors.Join(err, filterErr, editedErr, storeErr)
}

// smudge stores what the user's own filter makes of a blob of their index, and returns its ID or "".
func (l *Layer) smudge(known git.Store, name, id string) string {
	content, written := io.Pipe()
	defer content.Close()
	go func() {
		written.CloseWithError(l.Project.Repo(l.ctx).Run(nil, written, "cat-file", "--filters", "--path="+name, id))
	}()
	var working strings.Builder
	if known.Run(content, &working, "hash-object", "-w", "--stdin") != nil {
		return ""
	}
	return strings.TrimSpace(working.String())
}

// removeOutdatedRefs lets packed-refs speak for every branch. What a command has fetched or tagged stays
// until the user changes a ref of that name.
func (l *Layer) removeOutdatedRefs(gitDir string, before, now []runproto.Ref) {
	l.discard(gitDir + "/refs/heads")
	known := map[runproto.Ref]bool{}
	for _, ref := range before {
		known[ref] = true
	}
	for _, ref := range now {
		if !known[ref] && len(before) > 0 {
			l.discard(gitDir + "/" + ref.Name)
		}
	}
}

func (l *Layer) writeGitFile(name string, file gitFile) error {
	if len(file.content) == 0 {
		l.discard(name)
		return nil
	}
	temporary := l.own + "/new-" + rand.Text()
	if err := errors.Join(os.WriteFile(temporary, file.content, 0o644), os.Chtimes(temporary, time.Time{}, file.modified)); err != nil {
		return err
	}
	return l.moveIn(temporary, name)
}

func (l *Layer) giveHooks(p project.Project) error {
	temporary := l.own + "/hooks"
	if !fsutil.Exists(p.CommonDir() + "/hooks/") {
		return nil
	}
	if err := errors.Join(os.Mkdir(temporary, 0o777), folders.CopyAll(p.CommonDir()+"/hooks", temporary)); err != nil {
		return err
	}
	l.discard(".git/hooks")
	return l.moveIn(temporary, ".git/hooks")
}

// brokenGit is where the copy keeps the last git folder that could not be read, which may have the only copy of a commit.
const brokenGit = ".git/unreadable"

// resetGit has the copy's repository start again from the user's. Its objects and its stash stay.
func (l *Layer) resetGit(isBroken bool) {
	for _, name := range slices.Concat(notes.Tops, []string{"index.lock"}) {
		l.discard(".git/" + name)
	}
	if aside := l.own + "/new-" + rand.Text(); isBroken && l.stamp(copied, ".git/objects").isFolder() {
		l.discard(brokenGit)
		_ = l.inCopy(".git", func(dir int, base string) error { return unix.Renameat(dir, base, unix.AT_FDCWD, aside) }) // give reports what is in its way
		if l.moveIn(aside, brokenGit) == nil {
			l.Say("your commands find the git folder that they had in %s", brokenGit)
		}
	}
	r := l.Repositories["."]
	r.Given, r.Own, l.unsaved = "", "", true
}
