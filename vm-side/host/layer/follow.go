package layer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"qubicle/vm-side/folders"
	"qubicle/vm-side/host/inotify"
	"qubicle/vm-side/sandbox"
)

const (
	// gather is how long the user's changes are collected before they go inward.
	gather = 15 * time.Millisecond
	// A running command's changes go outward once it has made none for quiet, and at the latest after patience.
	quiet, patience = 250 * time.Millisecond, 2 * time.Second
	// tick is how often we look at what no watch covers.
	tick = time.Second
)

// watched is what a watch is for.
type watched struct {
	side       side
	dir, large string
}

// follower keeps both sides in step while a sandbox runs.
type follower struct {
	process *sandbox.Process
	// watcher is nil until Follow. Without it, every step looks at every folder.
	watcher *inotify.Watcher[watched]
	// outdated has the mounts whose lower folder the user has changed.
	outdated map[int]bool
	// first and last are when a command made the oldest and the newest change that has not been looked at.
	first, last time.Time
	stopped     bool
}

// ErrEnded means that a sandbox must not go on using the layer.
var ErrEnded = errors.New("the sandbox has to end")

// Follow keeps the layer in step until Close. It calls onEnded with an error that wraps ErrEnded, if there is one.
func (l *Layer) Follow(process *sandbox.Process, onEnded func(error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return
	}
	l.process, l.watcher, l.outdated = process, inotify.New[watched](), map[int]bool{}
	l.due = [2]places{everywhere(), everywhere()}
	for i, m := range l.mounts {
		l.watchLarge(m.path, m.path)
		l.outdated[i] = true
	}
	err := l.step(meanwhile, true)
	if l.watcher.IsBlind.Load() {
		l.Say("the project has more folders than inotify may watch, so commands are slower, and your changes take a second to reach them\n" +
			"hint: raise fs.inotify.max_user_watches and max_user_instances with sysctl")
	}
	go func() {
		for wait := tick; !errors.Is(err, ErrEnded); {
			l.watcher.Wait(wait)
			time.Sleep(gather)
			began := time.Now()
			l.mu.Lock()
			if l.stopped {
				l.mu.Unlock()
				return
			}
			l.readEvents()
			err = l.step(meanwhile, time.Since(l.last) > quiet || time.Since(l.first) > patience) // the end of the command reports other errors
			wait = map[bool]time.Duration{true: quiet, false: tick}[len(l.due[copied]) > 0]
			l.mu.Unlock()
			time.Sleep(min(time.Since(began), tick)) // a busy project must not take a whole processor
		}
		onEnded(err)
	}()
}

func (l *Layer) stopFollowing() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped, l.outdated = true, nil
	if l.watcher != nil {
		l.readEvents()
		l.watcher.Close()
		l.watcher.IsBlind.Store(true) // a write through a mapping raises no event
	}
}

// Step takes the copy's changes outward, and the user's inward. The changes from then on are recorded as those of next.
func (l *Layer) Step(moment Moment, next []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer func() { l.Command = next }()
	if moment == atClose {
		l.due = [2]places{copied: everywhere()}
	} else {
		l.readEvents()
	}
	err := l.step(moment, true)
	if moment == BeforeCommand && len(l.news) == 0 { // what came before it is not its work
		l.closeRecord()
	} else if moment >= AfterCommand {
		l.endJourney()
	}
	return err
}

// isIdle spares nearly every command of a session the lock and the state.
func (l *Layer) isIdle(moment Moment) bool {
	if len(l.due[users])+len(l.due[copied])+len(l.outdated) > 0 || moment >= AfterCommand && len(l.waiting[copied]) > 0 || moment == atClose || l.stateStamp() != l.saved {
		return false
	}
	for _, m := range l.mounts {
		if big := l.Large[m.path]; big != nil && (big.IsOutput || !slices.Contains(l.Told, path.Base(m.path))) && (len(m.seen) > 0 || l.hasChanges(m, m.path)) {
			return false
		}
	}
	for _, r := range l.Repositories {
		if moment != AfterCommand && (r.hasChanged() || moment == BeforeCommand && len(r.Objects) > 0 && r.Given != r.Seen) {
			return false
		}
	}
	return !l.gitHasChanged()
}

// hasChanges reports whether a command has changed anything in a folder of an overlay.
func (l *Layer) hasChanges(m *mount, dir string) bool {
	entries, _ := folders.Read(m.upper, dir) // what cannot be read is no news
	return slices.ContainsFunc(entries, func(e folders.Entry) bool {
		if e.IsFolder() && !isOpaque(m.upper, e.Path) {
			return l.hasChanges(m, e.Path)
		}
		return !slices.Contains(m.hidden, e.Path)
	})
}

func (l *Layer) step(moment Moment, goesOutward bool) error {
	if l.isIdle(moment) {
		return nil
	} else if l.identify() != l.identity {
		return fmt.Errorf("%w, because the project's folder or its .git was moved or replaced", ErrEnded)
	}
	return l.locked(func() error {
		for i := range l.outdated {
			if err := l.refresh(i); err != nil {
				return fmt.Errorf("%w, because a new private file cannot be hidden: %w", ErrEnded, err)
			}
			delete(l.outdated, i)
		}
		var err error
		if l.ReadOnly {
			l.due[copied] = nil
		} else if goesOutward {
			l.first = time.Time{}
			err = l.outward(moment)
			l.endMounts(moment)
		}
		if moment >= BeforeCommand {
			l.waiting[users].moveTo(&l.due[users])
		}
		if moment == atClose && len(l.due[users]) == 0 && l.Repositories["."].Own != "" {
			return err
		}
		err = errors.Join(err, l.inward())
		if moment == BeforeCommand || l.Repositories["."].Own == "" { // a running git must not have its files replaced
			err = errors.Join(err, l.giveGit())
		}
		return err
	})
}

// endMounts notes the private changes in the overlays, and keeps them when the sandbox has ended.
func (l *Layer) endMounts(moment Moment) {
	for _, m := range l.mounts {
		big := l.Large[m.path]
		if big == nil || big.IsOutput || !l.isIntact(m.path, m.marker) {
			continue
		}
		if l.hasChanges(m, m.path) {
			l.notePrivate(m.path)
		}
		if moment == atClose {
			for _, name := range m.hidden {
				if isWhiteout(folders.Stat(m.upper, name)) {
					l.removeFrom(m.upper, name)
				}
			}
			l.keepUpper(m.upper, m.path, true)
		}
	}
}

func (l *Layer) readEvents() {
	all := func() {
		l.due = [2]places{everywhere(), everywhere()}
		for i := 0; l.outdated != nil && i < len(l.mounts); i++ {
			l.outdated[i] = true
		}
	}
	if l.watcher == nil || l.watcher.IsBlind.Load() {
		all()
	}
	l.watcher.Read(all, func(at watched, name string, isFolder bool) {
		switch {
		case at.large != "":
			if i := slices.IndexFunc(l.mounts, func(m *mount) bool { return m.path == at.large }); l.outdated != nil {
				l.outdated[i] = true
			}
			if isFolder {
				l.watchLarge(at.large, below(at.dir, name))
			}
			return
		case isFolder:
			l.due[at.side].add(below(at.dir, name), true)
		}
		l.due[at.side].add(at.dir, false)
		if at.side == copied {
			l.first, l.last = cmp.Or(l.first, time.Now()), time.Now()
		}
	})
}

// watch watches a folder, if there is a watcher. Large names the stacked folder that holds it.
func (l *Layer) watch(side side, dir, large string) {
	if l.watcher != nil {
		l.watcher.Add(l.folders[side].Root+"/"+dir, watched{side, dir, large})
	}
}

func (l *Layer) watchLarge(large, dir string) {
	_ = fs.WalkDir(os.DirFS(l.Project.Root), dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			l.watch(users, name, large)
		}
		return nil
	})
}
