package broker

import (
	"context"
	"io/fs"
	"os"
	"path"
	"sync"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/registry"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/lockfile"
	"qubicle/vm-side/sandbox/trust"
)

// locked has the versions in the user's own lock files, which may change while a run is live.
type locked struct {
	root     string
	mu       sync.Mutex
	versions map[gatewayproto.Package][]string
	expires  time.Time
}

func (l *locked) find(p gatewayproto.Package) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if start := time.Now(); start.After(l.expires) { // a guest cannot keep us reading for more than a part of the time
		l.versions = readLocked(l.root)
		l.expires = time.Now().Add(time.Second + 10*time.Since(start))
	}
	return l.versions[p]
}

// readLocked returns the versions in the user's own lock files. What cannot be read exempts nothing.
func readLocked(root string) map[gatewayproto.Package][]string {
	const maxFiles = 200
	ctx := context.Background()
	p, err := project.At(ctx, root)
	if err != nil {
		return nil
	}
	folder, err := snapshot.OpenFolder(root)
	if err != nil {
		return nil
	}
	defer folder.Close()
	var names, patterns []string
	for pattern := range lockfile.Kinds {
		atTop, _ := fs.Glob(os.DirFS(root), pattern) // the patterns are valid
		names, patterns = append(names, atTop...), append(patterns, ":(glob)*/**/"+pattern)
	}
	if p.GitDir != "" {
		deeper, _ := p.Repo(ctx).Without("GIT_LITERAL_PATHSPECS").List(nil, append([]string{"ls-files", "-z", "--"}, patterns...)...)
		names = append(names, deeper...)
	}
	var files []lockfile.File
	room := lockfile.MaxMessage / 2
	for _, name := range names[:min(len(names), maxFiles)] {
		if content := trust.OwnContent(root+"/"+name, lockfile.Content(folder, name)); len(content) <= room && path.Base(name) != "go.mod" {
			files, room = append(files, lockfile.File{Path: name, Content: content}), room-len(content)
		}
	}
	files, _ = lockfile.Read(ctx, files)
	locked := map[gatewayproto.Package][]string{}
	for _, file := range files {
		kind := registry.Kind(lockfile.KindOf(file.Path))
		for _, d := range file.Dependencies {
			key := gatewayproto.Package{Kind: string(kind), Name: kind.Normal(d.Name)}
			locked[key] = append(locked[key], d.Version)
			for name := range fsutil.SelfAndParents(d.Name) {
				if kind == registry.Go {
					locked[gatewayproto.Package{Kind: key.Kind, Name: name}] = []string{gatewayproto.AnyVersion}
				}
			}
		}
	}
	return locked
}
