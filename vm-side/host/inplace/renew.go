package inplace

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
)

// A session outlives the scan that came before it. Its Guard watches the project, and protects
// each held path that appears or is replaced. The kernel does not say who has done that.

// Activity says what has run in the sandbox since the last Renew.
type Activity int

// The kinds of Activity.
const (
	// Nothing means that every change is the user's.
	Nothing Activity = iota
	// Background means that a change may be a process's, but that no command is running now.
	Background
	// Foreground means that a command is running, and may be in the middle of making a path.
	Foreground
)

// Grace is how long a running command may go on changing a held path that has appeared.
const Grace = 200 * time.Millisecond

// ErrReplaced means that the session's sandbox no longer has the user's project or repository.
var ErrReplaced = errors.New("the project's folder or its .git was moved or replaced")

// Concerns reports whether a change at path could call for Renew, and whether that should happen at once.
func (g *Guard) Concerns(path string, isFolder bool) (concerns, urgent bool) {
	name, inside := strings.CutPrefix(path, g.project.Root+"/")
	if !inside {
		return true, true
	}
	_, isHeld := g.before.Held[exact.String(name)]
	for referenced := range g.before.Referenced {
		isHeld = isHeld || fsutil.Within(string(referenced), name)
	}
	if isHeld || reasonForName(name) != "" {
		return true, true
	}
	if isFolder || slices.Contains([]string{"HEAD", "commondir", "objects", "refs"}, filepath.Base(name)) {
		return true, false
	}
	info, err := os.Lstat(path)
	return err == nil && !info.Mode().IsRegular(), err == nil && info.Mode().Type() == fs.ModeSocket
}

// Renew scans the project again, protects the held paths that are new, and describes those that
// the sandbox may have made. With configured, it also reads git's configuration again. If it has
// left a path to the running command, it must be called again.
func (g *Guard) Renew(ctx context.Context, activity Activity, configured bool) (planted []string, again bool, err error) {
	if g.identity() != g.firstIdentity {
		return nil, false, ErrReplaced
	}
	now := g.folders.scan(g.before.referencedPaths())
	defer g.folders.save()
	if activity != Foreground {
		g.quietFolders, g.firstSeen = g.folders.known, map[exact.String]time.Time{}
	}
	if activity != Nothing {
		err = markPackages(g.project.Root, now)
	}
	changed := func() map[exact.String]held {
		found := maps.Clone(now.Held)
		maps.DeleteFunc(found, g.before.has)
		return found
	}
	if len(changed()) == 0 && len(now.Held) == len(g.before.Held) && !configured {
		return nil, false, err
	}
	// What the new paths refer to must be found before git is asked, and so they are handled first.
	for range 2 {
		more, left, adoptErr := g.adopt(now, changed(), activity)
		planted, again, err = append(planted, more...), left, errors.Join(err, adoptErr)
		if err != nil {
			break
		}
		complete, referErr := g.scanWithReferences(ctx)
		if referErr != nil { // the configuration may be half written, or name a planted file
			break
		}
		now = complete
	}
	return planted, again, err
}

// adopt makes now the state that the sandbox is protected against.
func (g *Guard) adopt(now scan, changed map[exact.String]held, activity Activity) (planted []string, left bool, err error) {
	now.Held = maps.Clone(now.Held)
	for name := range changed {
		if activity == Foreground && g.mayBeInTheMaking(name) {
			delete(changed, name)
			delete(now.Held, name)
			left = true
		}
	}
	if protection := g.protection(changed); protection != nil {
		err = g.process.Protect(protection)
	}
	if activity != Nothing && g.grant != nil {
		var markErr error
		planted, markErr = markPaths(g.project.Root, changed)
		err = errors.Join(err, markErr)
	}
	if err != nil {
		return planted, left, err
	}
	// Until a path is gone from the grant, the host would trust whatever takes its place.
	isSame := len(changed) == 0 && len(now.Held) == len(g.before.Held) && maps.Equal(now.Referenced, g.before.Referenced)
	g.before = now
	if isSame {
		return planted, left, nil
	}
	return planted, left, g.saveGrant(g.process)
}

// mayBeInTheMaking reports whether to leave a new held path to the running command for now. Tools
// make whole repositories and trees of test data, which they could not finish or delete otherwise.
func (g *Guard) mayBeInTheMaking(name exact.String) bool {
	if _, replaced := g.before.Held[name]; replaced {
		return false
	}
	if g.firstSeen[name].IsZero() {
		g.firstSeen[name] = time.Now()
	}
	isRepository := filepath.Base(string(name)) == ".git" || fsutil.Exists(filepath.Join(g.project.Root, string(name), "HEAD"))
	return isRepository || g.quietFolders[filepath.Dir(string(name))] == nil || time.Since(g.firstSeen[name]) < Grace
}

// identity changes when the project or its repository is no longer the one that was mounted.
func (g *Guard) identity() string {
	identity := fsutil.Identity(g.project.Root)
	if g.project.GitDir != "" {
		identity += " " + fsutil.Identity(g.project.GitDir)
	}
	return identity
}
