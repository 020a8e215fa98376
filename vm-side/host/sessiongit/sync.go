package sessiongit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/quarantine"
)

// Sync brings each side's changes to the other. It calls say with what the user should know.
// After an error it can be called again, and nothing is lost meanwhile.
func (r *Repository) Sync(ctx context.Context, private Git, say func(format string, args ...any)) error {
	users := Git(r.project.Repo(ctx).Run)
	var user, untrustedAgent state
	var untrustedStashes string
	var group errgroup.Group
	group.Go(func() (err error) {
		user, err = r.read(users)
		return err
	})
	group.Go(func() (err error) {
		untrustedAgent, err = r.read(private)
		return err
	})
	group.Go(func() error {
		untrustedStashes, _ = private.output(1<<20, "rev-list", "--walk-reflogs", runproto.Stash, "--") // there may be none
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if untrustedAgent.unmerged { // the agent is in the middle of a merge or a rebase
		return nil
	}
	if err := r.inward(user, untrustedAgent).write(private, r.format, "the user's change", &r.base, &untrustedAgent); err != nil {
		return err
	}

	w := work{Repository: r, ctx: ctx, user: user, agent: untrustedAgent}
	if err := w.find(strings.Fields(untrustedStashes)); err != nil {
		return err
	}
	if w.isEmpty() && len(w.stashes) == 0 {
		return r.kept.replace(nil)
	}
	if r.kept.key == w.key() {
		return nil
	}
	if err := w.receive(private); err != nil {
		return err
	}
	defer func() { _ = fsutil.RemoveAll(w.store.Dir) }() // the next receive tries again
	refusal := w.check()
	if refusal == nil && !w.isEmpty() {
		if err := w.publish(users); err != nil {
			return err
		}
		w.changes = changes{}
	}
	return w.keep(refusal, say)
}

// inward returns the user's changes that the session can take. Where the two agree, it also updates base.
func (r *Repository) inward(user, untrustedAgent state) changes {
	c := changes{refs: map[string][2]string{}}
	switch {
	case user.head == r.base.head:
	case user.head == untrustedAgent.head:
		r.base.head, r.usersBranch = user.head, user.head
	case untrustedAgent.head == r.base.head:
		c.head, r.usersBranch = user.head, user.head
	}
	for _, name := range differing(user.refs, r.base.refs) {
		switch own := untrustedAgent.refs[name]; own {
		case user.refs[name]:
			set(r.base.refs, name, own)
		case r.base.refs[name]:
			c.refs[name] = [2]string{own, user.refs[name]}
		}
	}
	if user.unmerged {
		return c
	}
	for _, name := range differing(user.index, r.base.index) { // if both have staged a file, the user's wins
		c.index = append(c.index, git.Entry{Path: name, Mode: user.index[name].Mode, ID: user.index[name].ID})
	}
	return c
}

// work is what a session has that the user's repository lacks.
type work struct {
	*Repository
	ctx context.Context
	// Of agent, only what is in changes and stashes has been checked.
	user, agent state
	changes
	// detached is the agent's commit if it is on no branch.
	detached string
	stashes  []string
	// store has the agent's objects, and borrows the user's.
	store git.Store
}

// find takes the changes from the agent's state, and checks their form.
func (w *work) find(untrustedStashes []string) error {
	w.refs = map[string][2]string{}
	for _, name := range differing(w.agent.refs, w.base.refs) {
		switch id := w.agent.refs[name]; {
		case !strings.HasPrefix(name, "refs/heads/") || id == "" || id == w.user.refs[name]: // these never return
		case !runproto.PlainRef(name) || !w.format.IsID(id):
			return failure.Hint(fmt.Errorf("the branch %.100q has an unusual name", name), "rename it, with letters, digits and . _ + - /")
		default:
			w.refs[name] = [2]string{w.user.refs[name], id}
		}
	}
	switch head := w.agent.head; {
	case head == w.base.head || head == w.user.head:
	case w.format.IsID(head):
		w.detached, w.head = head, head
	case runproto.PlainRef(head) && strings.HasPrefix(head, "refs/heads/"):
		w.head = head
	default:
		return fmt.Errorf("HEAD is at %.100q, which is no branch", head)
	}
	for _, name := range differing(w.agent.index, w.base.index) {
		switch e := w.agent.index[name]; {
		case e.Mode == git.Submodule || w.base.index[name].Mode == git.Submodule: // these never return
		case e.Mode != "" && (!e.Mode.Regular() && e.Mode != git.Symlink || !git.SafePath(name, e.Mode) || !w.format.IsID(e.ID)):
			return fmt.Errorf("the index has the forbidden path %s", untrusted.Name(untrusted.Clip(name, 200)))
		default:
			w.index = append(w.index, git.Entry{Path: name, Mode: e.Mode, ID: e.ID})
		}
	}
	w.stashes = slices.DeleteFunc(untrustedStashes, func(id string) bool { return !w.format.IsID(id) })
	if count := len(w.refs) + len(w.stashes); count > runproto.MaxRefs || len(w.index) > w.limits.Files {
		return fmt.Errorf("more than %d branches and stashes, or more than max_files files, have changed", runproto.MaxRefs)
	}
	return nil
}

// key is the same for the same work against the same state of the user's.
func (w *work) key() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, w.changes, w.stashes, w.user.head, w.user.commit(), w.user.unmerged)))
}

// tips returns the commits of the changed branches.
func (w *work) tips() (ids []string) {
	for _, name := range slices.Sorted(maps.Keys(w.refs)) {
		ids = append(ids, w.refs[name][1])
	}
	if w.detached != "" {
		ids = append(ids, w.detached)
	}
	return ids
}

func (w *work) blobs() (ids []string) {
	for _, e := range w.index {
		if e.Mode != "" {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

// known returns the user's branches and remote branches, as git rev-list excludes them.
func (w *work) known() (ids []string) {
	for name, id := range w.user.refs {
		if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/remotes/") {
			ids = append(ids, "^"+id)
		}
	}
	if w.user.commit() != "" {
		ids = append(ids, "^"+w.user.commit())
	}
	return ids
}

// receive takes the agent's objects through the quarantine.
func (w *work) receive(private Git) (err error) {
	dir, objects := filepath.Join(w.scratch, "quarantine"), fsutil.Real(w.project.CommonDir()+"/objects")
	if err := fsutil.RemoveAll(dir); err != nil {
		return err
	}
	w.store, err = git.CreateStore(w.ctx, dir, w.format)
	if err != nil {
		return err
	}
	w.store.Repo = w.store.Borrowing(objects)
	if shallow, err := os.ReadFile(w.project.CommonDir() + "/shallow"); err == nil {
		if err := git.WriteShallow(dir, strings.Fields(string(shallow))); err != nil {
			return err
		}
	}
	wanted := slices.Concat(w.tips(), w.stashes, w.blobs())
	if len(wanted) == 0 {
		return nil
	}
	if commit := w.base.commit(); commit != "" {
		wanted = append(wanted, "^"+commit)
	}
	untrustedPack, packed := io.Pipe()
	defer untrustedPack.Close()
	go func() {
		packed.CloseWithError(private(git.Terminated(wanted, '\n'), packed, "pack-objects", "--quiet", "--revs", "--local", "--stdout", "--window=0", "--no-reuse-delta"))
	}()
	return quarantine.Receiver{Store: w.store, Limits: w.limits}.ReceivePack(w.ctx, untrustedPack, objects)
}

// publish copies the objects into the user's repository, and makes the changes there.
func (w *work) publish(users Git) error {
	pack, packed := io.Pipe()
	defer pack.Close()
	go func() {
		wanted := slices.Concat(w.tips(), w.blobs(), w.known())
		packed.CloseWithError(w.store.Run(git.Terminated(wanted, '\n'), packed, "pack-objects", "--quiet", "--revs", "--local", "--stdout", "--window=0"))
	}()
	if err := users(pack, io.Discard, "unpack-objects", "-q"); err != nil {
		return err
	}
	for name, ids := range w.refs {
		w.made[name] = w.made[name] || ids[0] == ""
	}
	return w.write(users, w.format, "qubicle session "+w.session.Name, &w.base, &w.user)
}
