package layer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/store"
)

func (l *Layer) newRecord() store.Record {
	return store.Record{
		Project: exact.String(l.Project.Root), Repository: exact.String(l.Project.Repository()), Command: l.Command, Profile: l.Profile.Name,
		Layer: store.ImportLayer, Sent: runproto.Manifest{Format: l.Repositories["."].Manifest.Format},
	}
}

// keepRest stores as a run what has not arrived, and only then gives the copy the user's versions.
func (s *step) keepRest(refusal error) error {
	var work quarantine.Work
	if refusal != nil && s.found != nil && s.found.broken == nil {
		work = s.found.Work
		work.Head = cmp.Or(work.Head, s.Repositories["."].Base.Head)
		work.Stopped, work.Merging = false, ""
		work.Refs = slices.DeleteFunc(slices.Clone(work.Refs), func(ref runproto.Ref) bool { return ref.Name == work.Branch })
		if !slices.Equal(s.found.stashes, s.Stashes) {
			work.Refs = append(work.Refs, s.found.stashes...)
		}
	}
	id := ""
	if len(s.moves) > 0 || work.Commits > 0 {
		if err := s.giveBases(); err != nil {
			return err
		}
		run, err := s.makeRun(s.moves, work)
		if err != nil {
			return failure.Hint(fmt.Errorf("the command's changes cannot be stored for review: %w", err), "they stay in its copy, and the next command tries again")
		}
		id = run.ID
	}
	s.sayKept(refusal, id, work.Commits > 0)
	for _, m := range s.moves {
		if m.done != nil {
			m.done()
		} else {
			s.reset(m.path, m.node)
		}
	}
	if refusal != nil {
		for _, d := range s.dirs {
			s.reset(d.path, d.node)
		}
		if s.found != nil || s.moment == afterKill && len(s.Repositories["."].Objects) > 0 {
			s.resetGit(s.found != nil && s.found.broken != nil)
		}
		if s.found != nil && !slices.Equal(s.found.stashes, s.Stashes) {
			s.Stashes, s.StashRun = s.found.stashes, ""
		}
	}
	return nil
}

func (s *step) sayKept(refusal error, id string, hasCommits bool) {
	cure := fmt.Sprintf("qubicle diff %s, then qubicle apply %[1]s", id)
	if hasCommits {
		cure += " --branch NAME"
	}
	switch {
	case s.moment == afterKill && id != "":
		s.Say("an earlier command was killed or failed, and run %s has its last changes: %s", id, cure)
	case refusal != nil && id != "":
		s.Say("the command's last changes stay out of your project, because %v\nrun %s has them: %s", refusal, id, cure)
	case refusal != nil && s.moment != afterKill:
		s.Say("your repository stays as it is, because %v", refusal)
	case id != "":
		var lines []string
		for _, m := range s.moves {
			lines = append(lines, untrusted.Name(m.path)+": "+m.held)
		}
		s.Say("these changes stay out of your project:%s\nrun %s has them: %s", pathlist.Lines(lines), id, cure)
	}
}

// giveBases measures a file that the user has changed too against their index. Apply then merges the two
// edits, or finds that they conflict, and overwrites neither.
func (s *step) giveBases() error {
	conflicts := map[string]*move{}
	for _, m := range s.moves {
		if m.isConflict {
			conflicts[m.path], m.OldMode = m, git.Absent
		}
	}
	r := s.Repositories["."]
	if len(conflicts) == 0 || r.Base.Tree == "" {
		return nil
	}
	return s.objects.Borrowing(s.dir+"/known/objects", r.Objects[0]).EachEntry(r.Base.Tree, func(e git.Entry) {
		if m := conflicts[e.Path]; m != nil && e.Mode != git.Folder && e.Mode != git.Submodule {
			m.OldMode, m.OldID = e.Mode, e.ID
		}
	})
}

// keepStashes stores new stashes, which stay in the copy's repository too.
func (s *step) keepStashes() error {
	if s.found == nil || len(s.found.stashes) == 0 || slices.Equal(s.found.stashes, s.Stashes) {
		return nil
	}
	run, err := s.makeRun(nil, quarantine.Work{Refs: s.found.stashes, Commits: len(s.found.stashes)})
	if err != nil {
		return fmt.Errorf("the command's stash cannot be stored: %w", err)
	}
	s.Say("the stash stays with your commands, and run %s has a copy: qubicle apply %[1]s --branch NAME", run.ID)
	isKept := func(old runproto.Ref) bool {
		return slices.ContainsFunc(s.found.stashes, func(ref runproto.Ref) bool { return ref.ID == old.ID })
	}
	if !slices.ContainsFunc(s.Stashes, func(old runproto.Ref) bool { return !isKept(old) }) {
		s.dropStashRun()
	}
	s.Stashes, s.StashRun, s.unsaved = s.found.stashes, run.ID, true
	return nil
}

// dropStashes forgets the run once the last stash has been taken back or dropped, and those files have arrived.
func (s *step) dropStashes() {
	if s.found != nil && len(s.found.stashes) == 0 && len(s.Stashes) > 0 && len(s.moves) == 0 {
		s.dropStashRun()
		s.Stashes, s.unsaved = nil, true
	}
}

func (l *Layer) dropStashRun() {
	if run, err := store.Find(l.StashRun); err == nil && len(run.Rounds) == 0 {
		_ = run.Drop() // it is only a copy
	}
	l.StashRun = ""
}

// makeRun makes a run that starts from the project as it is now, and has moves and the commits of work.
func (s *step) makeRun(moves []*move, work quarantine.Work) (_ *store.Run, err error) {
	run, err := store.Create(s.newRecord())
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, run.Drop())
		}
	}()
	bundle, err := s.Project.Pack(s.ctx, run.Scratch(), project.Selection{History: int(s.Profile.History), Limits: s.Limits}, func() {})
	if err != nil {
		return nil, err
	}
	all, err := git.CreateStore(s.ctx, run.Scratch()+"/all", bundle.Store.Format)
	all.Repo = all.Borrowing(append([]string{bundle.Store.Objects()}, s.Repositories["."].Objects...)...)
	for _, other := range []*git.Store{&s.objects, &cmp.Or(s.found, &recorded{}).objects} {
		if other.Dir != "" {
			all.Repo = all.Borrowing(other.Objects())
		}
	}
	var before, after []git.Entry
	for _, m := range moves {
		before, after = append(before, m.Old()), append(after, m.New())
	}
	if err == nil {
		bundle.Tree, err = all.EditTree(bundle.Tree, removalsFirst(before))
	}
	if err == nil {
		work.Tree, err = all.EditTree(bundle.Tree, removalsFirst(after))
	}
	if err != nil {
		return nil, err
	}
	if work.Head == bundle.Head {
		work.Head = ""
	}
	objects := runproto.Manifest{Format: bundle.Format, Tree: bundle.Tree, Head: work.Head, Refs: work.Refs, Shallow: slices.Concat(bundle.Shallow, s.Repositories["."].Manifest.Shallow)}
	if _, err := project.Repack(s.ctx, run.Scratch(), all, objects, append(git.Excluding(bundle.Commits()...), work.Tree)...); err != nil {
		return nil, err
	}
	run.Sent, run.Follows = bundle.Manifest, bundle.Branch
	if err := run.StoreSent(s.ctx, bundle); err != nil {
		return nil, err
	} else if err := run.Adopt(s.ctx, work, s.Limits); err != nil {
		return nil, err
	}
	return run.Run, run.Finish(store.Finished, 0)
}

func removalsFirst(entries []git.Entry) []git.Entry {
	slices.SortStableFunc(entries, func(a, b git.Entry) int { return strings.Compare(string(a.Mode), string(b.Mode)) })
	return entries
}

// Review makes a run of the private changes at or below paths, or of all if there are none. It returns nil if nothing differs.
func (l *Layer) Review(paths []string) (run *store.Run, err error) {
	err = l.locked(func() error {
		found := map[string]*move{}
		add := func(from *snapshot.Folder, top string, n *node, isMerged bool) {
			secret := slices.Clone(l.guarded)
			if n.stamps[users].isFolder() {
				secret = append(secret, l.privateIn(top)...)
			}
			l.eachChange(from, folders.Stat(from, top), isMerged, 0, func(e folders.Entry, _ int64) {
				theirs := l.stamp(users, e.Path)
				replacesSecret := n.class == hidden && theirs.exists()
				switch {
				case len(paths) > 0 && !isWithinAny(e.Path, paths), isWithinAny(e.Path, secret), n.class == hidden && e.Mode == 0, !git.SafePath(top, git.File):
				case replacesSecret && !slices.Contains(paths, e.Path):
					l.Say("%s is left out, because it would replace a file of yours that commands cannot see; name it to review it all the same", untrusted.Name(e.Path))
				default:
					if replacesSecret { // which is not read into a run
						l.Say("applying this replaces your own %s, which the diff does not show", untrusted.Name(e.Path))
					}
					found[e.Path] = &move{difference: difference{path: e.Path, node: &node{stamps: [2]stamp{users: theirs}}, now: stampOf(e)}, from: from, isConflict: replacesSecret}
				}
			})
		}
		l.top.each(".", func(name string, n, _ *node) bool {
			if n.private || n.class == stacked {
				add(l.folders[copied], name, n, n.class == stacked && l.Large[name].Replaced == 0)
			}
			return !n.private
		})
		var others []string
		entries, _ := os.ReadDir(l.dir + "/users") // which has our own folder at least
		for _, entry := range entries {
			others = append(others, l.dir+"/users/"+entry.Name())
		}
		mounts := l.mountsOf(others)
		defer closeAll(mounts)
		for _, m := range mounts {
			if big := l.Large[m.path]; !big.IsOutput && big.Replaced == 0 {
				add(m.upper, m.path, l.find(m.path), true)
			}
		}
		s := &step{Layer: l, moves: slices.Collect(maps.Values(found))}
		defer l.closeRecord()
		defer s.close()
		if err := s.prepare(); err != nil || len(s.moves) == 0 {
			return err
		} else if err := s.giveBases(); err != nil {
			return err
		}
		run, err = s.makeRun(s.moves, quarantine.Work{})
		return err
	})
	return run, err
}
