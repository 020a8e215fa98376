package sessiongit

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// keptWork is the run that holds what has not returned, so that it outlives the session.
type keptWork struct {
	// key identifies the work that was last refused or kept.
	key string
	run *store.Run
}

// replace drops the earlier run, unless the user has applied it.
func (k *keptWork) replace(run *store.Run) (err error) {
	if k.run != nil && k.run.Reload() == nil && len(k.run.Joins)+len(k.run.Rounds) == 0 && k.run.Pending == nil {
		err = k.run.Drop()
	}
	k.key, k.run = "", run
	return err
}

// KeptRun returns the run that has the session's work which has not returned, or "".
func (r *Repository) KeptRun() string {
	if r.kept.run == nil {
		return ""
	}
	return r.kept.run.ID
}

// keep stores the stashes, and the work that was refused, as a run.
func (w *work) keep(refusal error, say func(format string, args ...any)) error {
	var run *store.Run
	var err error
	if len(w.tips())+len(w.index)+len(w.stashes) > 0 {
		run, err = w.makeRun()
	}
	switch {
	case err != nil:
		return errors.Join(refusal, fmt.Errorf("the work cannot be stored as a run, and is only in the session: %w", err))
	case refusal != nil && run != nil:
		say("the session's commits and staged files stay out of your repository, because %v\n"+
			"run %s has them: qubicle diff %[2]s, then qubicle apply %[2]s --branch NAME", refusal, run.ID)
	case refusal != nil:
		say("your repository stays as it is, because %v", refusal)
	case run != nil && w.kept.run == nil:
		say("the stash stays in the session; run %s has a copy", run.ID)
	}
	err = w.kept.replace(run)
	w.kept.key = w.key()
	return err
}

// makeRun makes a run that starts at the last commit which the session shares with the user.
func (w *work) makeRun() (_ *store.Run, err error) {
	if err := w.checkKinds(); err != nil {
		return nil, err
	}
	result := runproto.Work{Head: cmp.Or(w.detached, w.refs[cmp.Or(w.head, w.base.head)][1], w.user.refs[w.head], w.base.commit())}
	for _, name := range slices.Sorted(maps.Keys(w.refs)) {
		if id := w.refs[name][1]; id != result.Head {
			result.Refs = append(result.Refs, runproto.Ref{Name: name, ID: id})
		}
	}
	for i, id := range w.stashes {
		result.Refs = append(result.Refs, runproto.Ref{Name: fmt.Sprintf("refs/heads/stash-%d", i), ID: id})
	}
	tips := []string{result.Head}
	for _, ref := range result.Refs {
		tips = append(tips, ref.ID)
	}
	sent := runproto.Manifest{Format: string(w.format), Repository: true}
	if w.user.commit() != "" && result.Head != "" {
		sent.Head, _ = w.store.Output(append([]string{"merge-base", "--octopus", w.user.commit()}, tips...)...) // there may be none
		sent.Shallow = strings.Fields(sent.Head)
	}
	if result.Head == sent.Head {
		result.Head = ""
	}
	sent.Tree, result.Tree, err = w.trees(sent.Head)
	if err != nil {
		return nil, err
	}

	run, err := store.Create(store.Record{
		Project: w.session.Project, Command: []string{"qubicle", "exec", "--session", w.session.Name}, Profile: w.session.Profile, Layer: store.ImportLayer, Sent: sent,
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, run.Drop())
		}
	}()
	bundle, err := project.Repack(w.ctx, run.Scratch(), w.store, sent)
	if err == nil {
		err = run.StoreSent(w.ctx, bundle)
	}
	if err != nil {
		return nil, err
	}
	stream, writer := io.Pipe()
	defer stream.Close()
	go func() { writer.CloseWithError(w.writeResult(writer, result, sent, tips)) }()
	if err := run.Receive(w.ctx, stream, sent.Head, w.limits, false); err != nil {
		return nil, err
	}
	return run.Run, run.Finish(store.Finished, 0)
}

// trees returns the files of commit, and those that the agent has staged. A run's trees have no submodules.
func (w *work) trees(commit string) (before, after string, err error) {
	var committed, staged []git.Entry
	if commit != "" {
		err = w.store.EachEntry(commit, func(e git.Entry) {
			if e.Mode != git.Folder && e.Mode != git.Submodule {
				committed = append(committed, e)
			}
		})
	}
	index := maps.Clone(w.base.index)
	for _, e := range w.index {
		set(index, e.Path, git.Entry{Mode: e.Mode, ID: e.ID})
	}
	for name, e := range index {
		if e.Mode != git.Submodule && e.Mode != git.Absent {
			staged = append(staged, git.Entry{Path: name, Mode: e.Mode, ID: e.ID})
		}
	}
	slices.SortFunc(staged, func(a, b git.Entry) int { return strings.Compare(a.Path, b.Path) }) // git adds to the end of an index fastest
	if err == nil {
		before, err = w.store.TreeOf("", committed)
	}
	if err == nil {
		after, err = w.store.TreeOf("", staged)
	}
	return before, after, err
}

// writeResult writes what a guest would.
func (w *work) writeResult(to io.Writer, result runproto.Work, sent runproto.Manifest, tips []string) error {
	pack := func(revisions ...string) error {
		revisions = slices.DeleteFunc(revisions, func(id string) bool { return id == "" || id == "^" })
		return w.store.Run(git.Terminated(revisions, '\n'), to, "pack-objects", "--quiet", "--revs", "--stdout", "--window=0", "--no-reuse-delta")
	}
	if err := frame.Write(to, result); err != nil {
		return err
	}
	if err := pack(result.Tree, "^"+sent.Tree); err != nil || !result.HasCommits() {
		return err
	}
	return pack(append(tips, "^"+sent.Head)...)
}
