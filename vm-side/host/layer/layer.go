// Package layer keeps the private copy of a project on which the commands of qubicle exec work.
//
// The user's files are copied inward, less their secrets. What a command changes goes outward, through the
// review and the journal of apply. A large ignored folder is not copied, but shown through an overlay.
//
// The copy is hostile. The host opens its files without following a link, and runs git on it only in a sandbox.
package layer

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/scratch"
	"qubicle/vm-side/sandbox/trust"
)

// A layer belongs to one project and one profile, and lasts from one command to the next. Its folder has:
//
//	copy/    what a sandbox sees as the project
//	state    how each path looked on both sides when they last agreed
//	known/   a git store of the trees and files that the copy's git borrows besides the user's
//	users/   a locked folder for each process that has the layer open, with its temporary files

// maxUnused is how long a layer stays after its last command.
const maxUnused = 14 * 24 * time.Hour

// Options describe a layer and the sandbox that is to use it.
type Options struct {
	Project  project.Project
	Profile  config.Profile
	Limits   runproto.Limits
	ReadOnly bool
	// Command is what the records of its changes are called.
	Command []string
	Say     func(format string, args ...any)
}

// Layer is a layer that this process has open. Several processes can share one, as they would the project.
type Layer struct {
	Options
	ctx context.Context
	// dir is the layer's folder, and own is this process's, which ownLock keeps locked.
	dir, own string
	ownLock  *os.File
	// folders has the project and the copy.
	folders [2]*snapshot.Folder
	// identity changes if the project or its repository is replaced.
	identity string
	// guarded has the paths of the project that hold our own files or a key, and guards the links that lead there.
	guarded []string
	guards  review.References

	mu sync.Mutex // guards the fields below, and is taken before the lock on dir
	state
	// saved is the stamp of the state's file as we know it, and unsaved is set if state has changed since.
	saved   stamp
	unsaved bool
	// due has the folders to look at next, and waiting those whose changes had to stay where they were.
	due, waiting [2]places
	// opening is set during Open, and alone if no other process had the layer open then.
	opening, alone bool
	// keepsSeen is set during followNewRules.
	keepsSeen bool
	// copiedIgnored counts the bytes of ignored files that this process has copied.
	copiedIgnored int64
	mounts        []*mount
	follower
	journey
}

// parent is not in the cache, where a file that a cleaner has removed would pass for a command's deletion.
func parent() string { return filepath.Join(xdg.State(), "layers") }

func prefix(root string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(root))) }

// Open brings the project's layer up to date. Close must follow.
func Open(ctx context.Context, o Options) (_ *Layer, err error) {
	root := o.Project.Root
	l := &Layer{Options: o, ctx: context.WithoutCancel(ctx), opening: true}
	l.began = time.Now()
	l.dir = fmt.Sprintf("%s/%s%.8x.%d", parent(), prefix(root), sha256.Sum256([]byte(fsutil.Identity(root)+"\x00"+o.Profile.Name)), format)
	l.identity = l.identify()
	if err := l.findGuarded(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.release(false)
		}
	}()
	if !o.ReadOnly {
		err = trust.MarkProject(root)
	}
	if err == nil {
		err = l.locked(l.open)
	}
	l.opening = false
	return l, err
}

func (l *Layer) open() (err error) {
	killed, writers := l.lookAtOthers()
	l.own = filepath.Join(l.dir, "users", map[bool]string{true: readerPrefix}[l.ReadOnly]+rand.Text())
	err = errors.Join(os.MkdirAll(l.own, 0o700), os.MkdirAll(l.dir+"/copy", 0o777))
	if err == nil {
		l.ownLock, err = lock.Wait(l.own)
	}
	for side, dir := range []string{l.Project.Root, l.dir + "/copy"} {
		if err == nil {
			l.folders[side], err = snapshot.OpenFolder(dir)
		}
	}
	if err != nil {
		return err
	}
	if len(killed) > 0 && !writers {
		l.recover(killed)
	}
	if l.alone {
		l.discard(".git/index.lock") // which a git has left that was killed
	}
	l.checkSettings()
	l.due[users] = everywhere()
	if err := l.inward(); err != nil {
		return err
	}
	return errors.Join(l.prepareMounts(), l.giveGit())
}

// recover stores the changes that killed processes had not taken outward.
func (l *Layer) recover(killed []string) {
	if l.Repositories["."] != nil {
		command := l.Command
		l.Command, l.mounts, l.due[copied] = []string{"qubicle", "exec"}, l.mountsOf(killed), everywhere()
		err := l.outward(afterKill)
		l.endMounts(atClose)
		l.endJourney()
		closeAll(l.mounts)
		l.Command, l.mounts = command, nil
		if err != nil { // this command may be the one that puts it right
			l.Say("an earlier command's changes have still not reached your project: %v", err)
			l.alone = false
			return
		}
	}
	for _, dir := range killed {
		_ = fsutil.RemoveAll(dir) // the next Open tries again
	}
}

// readerPrefix starts the name of the folder of a process that takes no changes outward.
const readerPrefix = "reader-"

// lookAtOthers returns the folders of the processes that were killed, and whether a live one takes changes outward.
func (l *Layer) lookAtOthers() (killed []string, writers bool) {
	entries, _ := os.ReadDir(l.dir + "/users") // a new layer has none
	l.alone = true
	for _, entry := range entries {
		switch dir := l.dir + "/users/" + entry.Name(); {
		case dir == l.own:
		case lock.Held(dir):
			l.alone, writers = false, writers || !strings.HasPrefix(entry.Name(), readerPrefix)
		default:
			killed = append(killed, dir)
		}
	}
	return killed, writers
}

// locked calls do with the newest state, and saves that afterwards.
func (l *Layer) locked(do func() error) error {
	held, err := lockFolder(l.dir)
	if err != nil {
		return failure.Hint(fmt.Errorf("cannot keep the command's copy of the project: %w", err), "make room there, or set XDG_STATE_HOME to a folder that you can write")
	}
	defer held.Close()
	if err := l.load(); err != nil {
		return err
	}
	err = do()
	if err != nil { // the changes that were found may not have been dealt with
		l.waiting = [2]places{everywhere(), everywhere()}
	}
	return errors.Join(err, l.save())
}

// lockFolder makes and locks a layer's folder, which Drop may be removing.
func lockFolder(dir string) (*os.File, error) {
	for {
		if !fsutil.Exists(dir) {
			_, _, _ = Drop("", maxUnused) // what stays only takes room
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		held, err := lock.Wait(dir)
		if err != nil {
			return nil, err
		}
		info, _ := held.Stat()
		if now, err := os.Stat(dir); err == nil && os.SameFile(info, now) {
			return held, nil
		}
		held.Close()
	}
}

// Drop deletes the layers of the project at root, or of all if that is empty, that no command has used for
// some time. It returns how many there were, and how many are in use.
func Drop(root string, unusedFor time.Duration) (count, inUse int, err error) {
	entries, _ := os.ReadDir(parent()) // there may be none
	for _, entry := range entries {
		l := &Layer{dir: filepath.Join(parent(), entry.Name())}
		if info, err := os.Stat(l.dir + "/users"); !entry.IsDir() || root != "" && !strings.HasPrefix(entry.Name(), prefix(root)) || err == nil && time.Since(info.ModTime()) < unusedFor {
			continue
		}
		held, lockErr := lock.Try(l.dir)
		if lockErr != nil {
			continue
		}
		l.lookAtOthers()
		if l.alone {
			_ = os.Remove(l.dir + "/state") // first, since without it the rest counts for nothing
			count, err = count+1, errors.Join(err, fsutil.RemoveAll(l.dir))
		} else {
			inUse++
		}
		held.Close()
	}
	return count, inUse, err
}

func (l *Layer) identify() string {
	return fsutil.Identity(l.Project.Root) + " " + fsutil.Identity(cmp.Or(l.Project.GitDir, l.Project.Root))
}

// findGuarded finds the files of the project that Qubicle itself relies on, which no sandbox gets.
func (l *Layer) findGuarded() error {
	root := l.Project.Root
	temporary, err := filepath.Abs(scratch.Parent())
	files := map[string]string{config.Paths()[0]: "qubicle's configuration", xdg.State(): "qubicle's state folder", xdg.Cache(): "qubicle's cache folder", temporary: "$TMPDIR"}
	for _, secret := range l.Profile.Secrets {
		files[xdg.Expand(string(secret))] = "a key file or agent socket"
	}
	if len(l.Profile.Vault.Rules) > 0 {
		files[xdg.Expand(string(l.Profile.Vault.KnownHosts))] = "the vault's known_hosts"
	}
	l.guards = review.NewReferences(root)
	for path, what := range files {
		l.guards.Add(path, "it leads to "+what)
		resolved := fsutil.Real(path)
		if name, inside := strings.CutPrefix(resolved, root+"/"); inside {
			l.guarded = append(l.guarded, name)
		} else if resolved == root || path != temporary && fsutil.Within(root, resolved) {
			return failure.Hint(fmt.Errorf("%s is %s, so a command may not change it", untrusted.Name(resolved), what), "change to the project's own folder")
		}
	}
	slices.Sort(l.guarded)
	return err
}

// Mounts returns what a sandbox needs of the layer besides its Stack.
func (l *Layer) Mounts() []sandbox.Mount {
	kind := sandbox.Writable
	if l.ReadOnly {
		kind = sandbox.ReadOnly
	}
	mounts := []sandbox.Mount{{Kind: kind, Source: l.folders[copied].Root, Target: l.Project.Root}}
	for _, dir := range slices.Sorted(maps.Keys(l.Repositories)) {
		for _, m := range l.objectMounts(dir) {
			if !slices.Contains(mounts, m) {
				mounts = append(mounts, m)
			}
		}
	}
	return mounts
}

// Close takes the last changes outward. The sandbox's processes must all have ended.
func (l *Layer) Close() error {
	l.stopFollowing()
	err := l.Step(atClose, nil)
	l.release(err == nil)
	return err
}

// release leaves this process's folder unless all is done, so that the next Open looks for its changes.
func (l *Layer) release(done bool) {
	closeAll(l.mounts)
	for _, folder := range l.folders {
		if folder != nil {
			folder.Close()
		}
	}
	if l.ownLock != nil {
		if done {
			_ = fsutil.RemoveAll(l.own) // the next Open tries again
		}
		l.ownLock.Close()
	}
}
