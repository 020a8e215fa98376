package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/sessiongit"
	"qubicle/vm-side/sandbox"
)

const (
	// renewDelay collects the changes that cannot themselves be held paths, such as new folders.
	renewDelay = 20 * time.Millisecond
	// blindInterval is the time between scans of a project that cannot be watched.
	blindInterval = time.Second
	// gitTimeout ends a git that the agent has made hang.
	gitTimeout = time.Minute
)

// keeper keeps a session's protection and its git folder up to date.
type keeper struct {
	holder  *holder
	ctx     context.Context
	watcher *inplace.Watcher
	// git is nil unless the session can write to a repository.
	git *sessiongit.Repository
	// common is the real git folder that has the refs.
	common       string
	sandboxEnded chan struct{}

	// syncing lets one goroutine at a time use git. It is taken before mu.
	syncing   sync.Mutex
	lastError string

	mu sync.Mutex // guards the watcher, the guard and the fields below
	// commands counts those that are running, and started also those whose work is still returning.
	// The sandbox is empty unless occupied is set.
	commands, started    int
	occupied, overlapped bool
	// These are set when something may have changed: the project, git's configuration, a ref or an index.
	projectChanged, configChanged, gitChanged bool
	// later calls renew. earliest keeps a busy project from taking a whole processor.
	later    *time.Timer
	earliest time.Time
	failed   bool
}

func (k *keeper) start(ctx context.Context, h *holder) {
	k.holder, k.ctx, k.sandboxEnded, k.common = h, ctx, make(chan struct{}), fsutil.Real(h.project.CommonDir())
	go func() {
		defer close(k.sandboxEnded)
		_, err := h.process.Wait()
		h.end(cmp.Or(err, errors.New("its sandbox has ended")))
	}()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.watchGit()
	k.gitChanged = k.git != nil // nothing has watched it since it was read
	if k.watcher.Blind {
		h.say("the project has more folders than fs.inotify.max_user_watches allows, so commands are slower, and a new held path is protected within a second")
	}
	k.renew(true)
	go func() {
		for k.watcher.Wait() {
			k.mu.Lock()
			k.renew(false)
			k.mu.Unlock()
		}
	}()
}

func (k *keeper) watchGit() {
	if k.git != nil {
		for _, dir := range k.git.Watched() {
			k.watcher.Add(dir, true)
		}
	}
}

// readEvents reports whether a change needs attention at once.
func (k *keeper) readEvents() (urgent bool) {
	p, guard := k.holder.project, k.holder.sandbox.Guard
	newRefFolder := false
	k.watcher.Read(func(path string, isFolder bool) {
		isPrivate := k.git != nil && fsutil.Within(path, k.git.Dir)
		isReal := k.git != nil && (fsutil.Within(filepath.Dir(path), p.GitDir) || fsutil.Within(filepath.Dir(path), k.common))
		switch {
		case path == "":
			k.projectChanged, k.configChanged, k.gitChanged, newRefFolder, urgent = true, true, k.git != nil, true, true
		case isPrivate || isReal:
			name := filepath.Base(path)
			k.gitChanged = k.gitChanged || !strings.HasSuffix(name, ".lock") && name != "config" && name != "COMMIT_EDITMSG"
			k.configChanged, newRefFolder = k.configChanged || isReal && strings.HasPrefix(name, "config"), newRefFolder || isFolder
		case guard != nil:
			concerns, atOnce := guard.Concerns(path, isFolder)
			k.projectChanged, urgent = k.projectChanged || concerns, urgent || atOnce
		}
	})
	if newRefFolder {
		k.watchGit()
	}
	return urgent || k.configChanged
}

// renew protects what has appeared. Unless now is set, it may do so a little later.
func (k *keeper) renew(now bool) {
	if k.failed {
		k.watcher.Close()
		return
	}
	urgent, guard := k.readEvents(), k.holder.sandbox.Guard
	k.gitChanged = k.gitChanged || k.watcher.Blind && k.git != nil
	if guard == nil || !k.projectChanged && !k.configChanged && !k.watcher.Blind {
		return
	}
	if !now && !urgent {
		k.renewAfter(max(renewDelay, time.Until(k.earliest)))
		return
	}
	activity := inplace.Nothing
	if k.commands > 0 {
		activity = inplace.Foreground
	} else if k.occupied {
		activity = inplace.Background
	}
	began := time.Now()
	planted, again, err := guard.Renew(k.ctx, activity, k.configChanged)
	k.projectChanged, k.configChanged, k.earliest = again, false, time.Now().Add(4*time.Since(began))
	if err := errors.Join(err, k.holder.reportPlanted(planted)); err != nil {
		k.failed = true
		k.holder.process.Process.Close() // nothing may go on without protection
		k.holder.say("the session has ended, because %v", err)
		k.holder.end(err)
	} else if again {
		k.renewAfter(max(inplace.Grace/2, time.Until(k.earliest)))
	} else if k.watcher.Blind {
		k.renewAfter(blindInterval)
	}
}

func (k *keeper) renewAfter(delay time.Duration) {
	if k.later == nil {
		k.later = time.AfterFunc(delay, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.later = nil
			k.renew(true)
		})
	}
}

// beforeCommand reports whether the command may start. If so, afterCommand must follow.
func (k *keeper) beforeCommand() bool {
	k.mu.Lock()
	k.renew(true)
	failed := k.failed
	if !failed {
		k.commands, k.started, k.occupied = k.commands+1, k.started+1, true
	}
	k.mu.Unlock()
	if !failed {
		k.syncGit()
	}
	return !failed
}

// afterCommand is told whether the sandbox was empty when the command ended.
func (k *keeper) afterCommand(alone bool) {
	k.mu.Lock()
	k.commands--
	k.renew(true)
	k.mu.Unlock()
	synced := k.syncGit()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.started--
	if k.started > 0 {
		k.overlapped = true
		return
	}
	if synced || k.overlapped { // the agent can make git run anything
		alone = k.holder.process.IsEmpty()
	}
	k.renew(true)
	k.occupied, k.overlapped = !alone, false
}

// syncGit does nothing, and returns false, unless one of the repositories has changed.
func (k *keeper) syncGit() bool {
	k.syncing.Lock()
	defer k.syncing.Unlock()
	k.mu.Lock()
	changed := k.gitChanged && !k.failed
	k.gitChanged = false
	k.mu.Unlock()
	if !changed {
		return false
	}
	ctx, cancel := context.WithTimeoutCause(k.ctx, 5*gitTimeout, errors.New("it takes too long"))
	defer cancel()
	err := k.git.Sync(ctx, k.runGit, k.holder.say)
	if err != nil && err.Error() != k.lastError {
		k.holder.say("the session's commits and staged files have not reached your repository: %v", err)
	}
	k.lastError = ""
	if err != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.lastError, k.gitChanged = err.Error(), true
	}
	return true
}

// runGit runs git in the sandbox.
func (k *keeper) runGit(stdin io.Reader, untrustedStdout io.Writer, args ...string) error {
	root := k.holder.project.Root
	p, err := k.holder.process.Start(sandbox.Program{
		Argv: append([]string{"git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "--no-replace-objects"}, args...),
		Dir:  exact.String(root), Env: []string{"GIT_OPTIONAL_LOCKS=0", "LC_ALL=C"},
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(k.ctx, gitTimeout, fmt.Errorf("git %s takes too long in the session", args[0]))
	defer cancel()
	return p.Communicate(ctx, "git", stdin, untrustedStdout)
}

// close brings the last work back, and stops watching.
func (k *keeper) close() {
	k.mu.Lock()
	k.renew(true)
	k.occupied = k.occupied || k.gitChanged
	k.mu.Unlock()
	k.syncGit()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failed = true
	k.watcher.Close()
}
