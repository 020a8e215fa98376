package layer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
)

// gitTimeout ends a git that a command has made hang.
const gitTimeout = 2 * time.Minute

// recorded is what git has recorded in the copy, once it has passed the quarantine.
type recorded struct {
	// own has the stamps of the git folder then.
	own string
	// Work has the index as its Tree, and the branches that have moved as its Refs.
	quarantine.Work
	stashes []runproto.Ref
	objects git.Store
	// advance is nil if the user's repository needs none.
	advance *store.Advance
	// isApart is set in a rebase or on no branch, where the files are those of another commit than the user's.
	isApart bool
	// broken says why nothing could be read.
	broken error
}

// collect returns nil if the copy's repository is as it was when both last agreed.
func (l *Layer) collect() (*recorded, error) {
	r := l.Repositories["."]
	if r == nil || len(r.Objects) == 0 || r.Own == "" {
		return nil, nil
	}
	own, newest := l.ownStamps(".")
	if own == r.Own {
		return nil, nil
	} else if l.recorded != nil && l.recorded.own == own+r.Own {
		return l.recorded, nil
	}
	settle(newest)
	base := r.Base
	base.Shared = slices.DeleteFunc(slices.Clone(base.Shared), func(ref runproto.Ref) bool {
		return !isBranch(ref.Name) && !strings.HasPrefix(ref.Name, "refs/remotes/")
	})
	receiver, err := l.newReceiver(r, base)
	if err != nil {
		return nil, err
	}
	found := &recorded{own: own + r.Own, objects: receiver.Store}
	found.Work, found.broken = l.receive(receiver, base)
	if quarantine.IsStorageFault(found.broken) {
		return nil, found.broken
	} else if found.broken == nil && found.NoBranch != "" {
		found.broken = errors.New(found.NoBranch)
	}
	if found.broken == nil {
		err = found.describe(base)
	}
	isRebase := l.stamp(copied, ".git/rebase-merge").exists() || l.stamp(copied, ".git/rebase-apply").exists()
	found.isApart = isRebase || found.broken == nil && found.Branch == "" && (base.Branch != "" || found.Head != "")
	l.recorded = found
	return found, err
}

func isBranch(name string) bool { return strings.HasPrefix(name, "refs/heads/") }

// newReceiver makes two stores as a run has them. The one for what was sent only borrows.
func (l *Layer) newReceiver(r *repository, base runproto.Manifest) (quarantine.Receiver, error) {
	receiver := quarantine.Receiver{Users: []runproto.Manifest{base}, Start: base.Head, Limits: l.Limits, Borrowed: append([]string{l.dir + "/known/objects"}, r.Objects...)}
	err := fsutil.RemoveAll(l.own + "/quarantine")
	for name, s := range map[string]*git.Store{"sent": &receiver.Sent, "received": &receiver.Store} {
		if err == nil {
			*s, err = git.CreateStore(l.ctx, l.own+"/quarantine/"+name, git.Format(base.Format))
		}
	}
	if err != nil {
		return receiver, err
	}
	return receiver, errors.Join(receiver.Sent.SetAlternates(receiver.Borrowed[:2]...), receiver.Store.SetAlternates("../../sent/objects"), git.WriteShallow(receiver.Store.Dir, base.Shallow))
}

// receive has the guest's program read the copy's repository in a sandbox, as it reads that of a run.
func (l *Layer) receive(receiver quarantine.Receiver, base runproto.Manifest) (quarantine.Work, error) {
	var request bytes.Buffer
	if err := frame.Write(&request, runproto.StagedRequest{Manifest: base}); err != nil {
		return quarantine.Work{}, err
	}
	view := sandbox.View{Mounts: l.objectMounts(".")}
	view.Add(sandbox.ReadOnly, l.folders[copied].Root, runproto.Workspace)
	ctx, cancel := context.WithTimeoutCause(l.ctx, gitTimeout, errors.New("git takes too long"))
	defer cancel()
	untrustedWork, output := io.Pipe()
	defer untrustedWork.Close()
	go func() {
		output.CloseWithError(view.RunTool(ctx, sandbox.Job{Argv: exact.List{sandbox.Guest, runproto.StagedCommand}, Env: append(git.Sealed(), "HOME=/tmp")}, &request, output))
	}()
	return receiver.Receive(ctx, untrustedWork)
}

// describe sorts out the stashes, and works out the advance.
func (r *recorded) describe(base runproto.Manifest) error {
	head := cmp.Or(base.Branch, exact.String(base.Head))
	a := &store.Advance{Head: [2]exact.String{head, cmp.Or(exact.String(r.Branch), head)}}
	old := map[string]string{}
	for _, ref := range base.Shared {
		old[ref.Name] = ref.ID
	}
	r.Refs = slices.DeleteFunc(r.Refs, func(ref runproto.Ref) bool {
		number, isStash := strings.CutPrefix(ref.Name, runproto.StashPrefix)
		isStash = isStash && syntax.Digits.Matches(number)
		if isStash {
			r.stashes = append(r.stashes, ref)
		} else if isBranch(ref.Name) && ref.ID != old[ref.Name] {
			a.Moves, old[ref.Name] = append(a.Moves, store.Move{Name: exact.String(ref.Name), Old: old[ref.Name], New: ref.ID}), ref.ID
		}
		return isStash
	})
	if a.Head[1] != head && old[r.Branch] == "" && base.Head != "" { // as after git switch --orphan
		r.Branch = ""
	}
	for _, name := range a.Head { // a switch is right only while both branches are where the command found them
		if id := old[string(name)]; a.Head[0] != a.Head[1] && id != "" && !slices.ContainsFunc(a.Moves, func(m store.Move) bool { return m.Name == name }) {
			a.Moves = append(a.Moves, store.Move{Name: name, Old: id, New: id})
		}
	}
	changes, err := r.objects.Changes(base.Tree, r.Tree)
	a.Index = git.FileChanges(changes)
	if a.MovesHistory() || len(a.Index) > 0 {
		r.advance = a
	}
	return err
}

// agree records that the user's repository now has what was recorded in the copy.
func (l *Layer) agree(found *recorded, commits []string) {
	r := l.Repositories["."]
	r.Own, l.unsaved = strings.TrimSuffix(found.own, r.Own), true
	if found.advance == nil {
		return
	}
	r.Base.Tree, r.Base.Head = found.Tree, cmp.Or(found.Head, r.Base.Head)
	r.Base.Branch = cmp.Or(exact.String(found.Branch), r.Base.Branch)
	for _, move := range found.advance.Moves {
		r.Base.Shared = append(slices.DeleteFunc(r.Base.Shared, func(ref runproto.Ref) bool { return ref.Name == string(move.Name) }), runproto.Ref{Name: string(move.Name), ID: move.New})
	}
	const maxOwn = 1000
	l.Own = append(commits, l.Own...)
	l.Own = l.Own[:min(len(l.Own), maxOwn)]
}
