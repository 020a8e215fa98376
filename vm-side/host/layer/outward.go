package layer

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// Moment says when a step is taken.
type Moment int

// The moments. At the first two, what cannot go outward waits in the copy. At the others it is stored as a run.
const (
	meanwhile Moment = iota
	BeforeCommand
	AfterCommand
	atClose
	afterKill
)

// journey is what has gone outward since a command last ended.
type journey struct {
	began time.Time
	// command is the record of it, from which undo takes it back.
	command *store.Run
	// recorded is what was last read of the copy's repository.
	recorded *recorded
	// news is worth a line, private has stayed in the copy, and unreadable could not be looked at.
	news, private, unreadable []string
	saidApart                 bool
}

// maxSteps keeps the record of a command that runs for days small. A new one then begins.
const maxSteps = 50

// step is one pass outward.
type step struct {
	*Layer
	moment Moment
	moves  []*move
	dirs   []difference
	// found is nil unless the copy's repository has changed.
	found *recorded
	// target and objects are set once there is something to take.
	target  *apply.Target
	objects git.Store
}

// outward takes the copy's changes into the project. The files are listed before git is read, so a stash is
// always stored before the files that it has emptied arrive.
func (l *Layer) outward(moment Moment) (err error) {
	s := &step{Layer: l, moment: moment}
	if l.gitHasChanged() || s.isOver() {
		l.waiting[copied].moveTo(&l.due[copied])
	}
	s.moves, s.dirs, err = l.findMoves()
	if err == nil && !s.isOver() && l.stamp(copied, ".git/index.lock").exists() { // git is at work
		l.waiting[copied].moveTo(&l.due[copied])
		return nil
	}
	if err == nil {
		s.found, err = l.collect()
	}
	if err != nil {
		return err
	}
	refusal := s.refusal()
	if refusal == nil && s.found != nil && s.found.isApart {
		if s.isOver() && !l.saidApart {
			l.Say("nothing reaches your project until the rebase has ended, or HEAD is on a branch again")
			l.saidApart = true
		}
		return nil
	}
	l.saidApart = false
	defer s.close()
	if err := s.prepare(); err != nil {
		return err
	}
	if refusal == nil {
		refusal, err = s.take()
	}
	if err != nil || !s.isOver() {
		return err
	}
	return s.keepRest(refusal)
}

func (s *step) isOver() bool { return s.moment >= AfterCommand }

func (l *Layer) gitHasChanged() bool {
	r := l.Repositories["."]
	if r == nil || len(r.Objects) == 0 {
		return false
	}
	own, _ := l.ownStamps(".")
	return own != r.Own
}

// isHalfDone reports whether the copy's repository has a conflict that the user's has not.
func (s *step) isHalfDone() bool {
	return s.found != nil && s.found.Stopped && (!s.Repositories["."].Unmerged || s.found.advance != nil)
}

// refusal returns the reason why nothing of this step may arrive, as far as that is known before the review.
func (s *step) refusal() error {
	switch {
	case s.moment == afterKill:
		return errors.New("it was killed")
	case s.found == nil:
		return nil
	case s.found.broken != nil:
		return s.found.broken
	case s.moment != atClose || !s.found.isApart && !s.isHalfDone():
		return nil
	}
	if _, writers := s.lookAtOthers(); writers {
		return nil
	}
	return errors.New("it has ended on no branch, or in the middle of a merge or a rebase")
}

// prepare opens the command's record if it has changed anything, and stores the files there.
func (s *step) prepare() (err error) {
	format := git.Format(s.Repositories["."].Manifest.Format)
	s.moves, err = s.withoutUnchanged(s.moves, format)
	if err != nil || len(s.moves) == 0 && (s.found == nil || s.found.advance == nil) {
		return err
	}
	if s.command == nil || len(s.command.Joins) >= maxSteps || s.command.Reload() != nil {
		s.command, err = store.CreateCommand(s.newRecord())
	}
	if err == nil {
		s.target, err = apply.Open(s.ctx, s.command)
	}
	if err == nil {
		s.objects, err = s.target.Objects()
	}
	if err == nil {
		s.moves, err = s.storeMoves(s.moves, s.objects)
	}
	return err
}

func (s *step) close() {
	if s.target != nil {
		s.target.Close()
	}
}

// take lets all arrive that may. If it returns a refusal, the project is as it was.
func (s *step) take() (refusal, err error) {
	noted, err := s.review(s.moves, s.objects)
	if err != nil {
		return nil, err
	}
	var advance *store.Advance
	var accepted apply.Accepted
	if s.found != nil && !s.isHalfDone() && s.found.advance != nil {
		accepted, refusal = s.accept()
		if refusal == nil {
			advance = s.found.advance
		} else if s.found.advance.MovesHistory() {
			return refusal, nil
		}
	}
	if err := s.keepStashes(); err != nil {
		return nil, err
	}
	changesRules, err := s.rememberRules(s.moves, s.objects)
	if err != nil {
		return nil, err
	}
	taken, err := s.write(advance)
	if err != nil && advance != nil && !quarantine.IsStorageFault(err) {
		return err, nil
	} else if err != nil {
		return nil, err
	}
	s.recordAll(taken, s.objects.Format)
	s.moves = slices.DeleteFunc(s.moves, func(m *move) bool { return m.held == "" })
	s.moveFolders(s.dirs, s.isOver())
	s.addNews(append(noted, accepted.Noted...), taken, advance, len(accepted.Commits))
	switch {
	case refusal != nil && s.isOver():
		s.Say("what the command has staged stays out of your index, because %v", refusal)
		s.resetGit(false)
	case s.found != nil && refusal == nil && !s.isHalfDone():
		s.agree(s.found, accepted.Commits)
	}
	s.dropStashes()
	if changesRules {
		return nil, s.followNewRules()
	}
	return nil, nil
}

// accept reviews the advance.
func (s *step) accept() (apply.Accepted, error) {
	if err := s.checkWhole(s.found.advance); err != nil {
		return apply.Accepted{}, err
	}
	base, buffer := s.Repositories["."].Base, make([]byte, 128<<10)
	base.Shared = slices.DeleteFunc(slices.Clone(base.Shared), func(ref runproto.Ref) bool { return strings.HasPrefix(ref.Name, "refs/tags/") })
	return s.target.Accept(apply.Proposal{
		Advance: s.found.advance, Objects: s.found.objects, Users: base, Tree: s.found.Tree, Own: s.Own,
		IsUsers: func(e git.Entry) bool {
			theirs, err := s.folders[users].Entry(s.objects.Format, e.Path, buffer)
			n := s.find(e.Path)
			return err == nil && (e.Mode == git.Absent && theirs.Mode == git.Absent || theirs == e && n != nil && n.class == plain)
		},
	})
}

// checkWhole refuses an advance that would arrive without one of its files, which the user's next commit would then take back.
func (s *step) checkWhole(advance *store.Advance) error {
	staged := map[string]bool{}
	for _, c := range advance.Index {
		staged[string(c.Path)] = true
		if n := s.find(string(c.Path)); n != nil && n.class == hidden && n.stamps[users].exists() && !s.isSame(string(c.Path), n.stamps[users], n.stamps[copied]) {
			return fmt.Errorf("you have a file %s, which is hidden from commands", untrusted.Name(string(c.Path)))
		}
	}
	if i := slices.IndexFunc(s.moves, func(m *move) bool { return m.held != "" && staged[m.path] }); i >= 0 {
		return fmt.Errorf("%s is held: %s", untrusted.Name(s.moves[i].path), s.moves[i].held)
	}
	return nil
}

// write makes the moves that are not held, with the advance. It holds those that turn out to conflict.
func (s *step) write(advance *store.Advance) ([]*move, error) {
	for tries := 1; ; tries++ {
		taken := slices.DeleteFunc(slices.Clone(s.moves), func(m *move) bool { return m.held != "" })
		if len(taken) == 0 && advance == nil {
			return nil, nil
		}
		if err := s.markLockFiles(changesOf(taken)); err != nil {
			return nil, err
		}
		err := s.target.Take(changesOf(taken), s.modes(taken), advance)
		var inTheWay []string
		if conflict, ok := errors.AsType[apply.Conflict](err); ok {
			inTheWay = conflict.Paths
		} else if !errors.Is(err, change.ErrChanged) && !errors.Is(err, change.ErrOpen) || tries > 3 {
			return taken, err
		}
		for _, m := range taken {
			if slices.ContainsFunc(inTheWay, func(name string) bool { return fsutil.Overlap(name, m.path) }) {
				m.held = "something of yours is in its way"
			} else if errors.Is(err, change.ErrOpen) && s.folders[users].IsBeingWritten(m.path) {
				m.held = "a program of yours has it open for writing"
			}
		}
		if advance != nil {
			if err := s.checkWhole(advance); err != nil {
				return nil, err
			}
		}
	}
}

func (s *step) addNews(noted []review.Finding, taken []*move, advance *store.Advance, commits int) {
	for _, f := range noted {
		if !slices.ContainsFunc(s.moves, func(m *move) bool { return m.path == string(f.Path) }) {
			s.news = appendNew(s.news, fmt.Sprintf("%s (%s)", untrusted.Name(string(f.Path)), f.Reason))
		}
	}
	for _, m := range taken {
		if m.node.class == output {
			s.news = appendNew(s.news, untrusted.Name(s.topOf(m.path, s.isOutput)+"/"))
		}
	}
	if !advance.MovesHistory() {
		return
	}
	if advance.Head[0] != advance.Head[1] {
		s.news = append(s.news, "a switch to "+project.ShortName(advance.Head[1]))
	}
	var names []string
	for _, move := range advance.Moves {
		if move.Old != move.New {
			names = append(names, project.ShortName(move.Name))
		}
	}
	if text := strings.Join(names, " and "); commits > 0 {
		s.news = append(s.news, report.Count(commits, "new commit")+" on "+text)
	} else if text != "" {
		s.news = append(s.news, "the branch "+text)
	}
}

// maxNews is how many things a line names.
const maxNews = 8

func appendNew(list []string, text string) []string {
	if len(list) > 10*maxNews || slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}

// topOf returns the first path on the way to name that passes test.
func (l *Layer) topOf(name string, test func(string) bool) string {
	for dir := range fsutil.Parents(name) {
		if test(dir) {
			name = dir
		}
	}
	return name
}

// notePrivate has the user told of a private change, unless they have heard of one with that name.
func (l *Layer) notePrivate(name string) {
	name = l.topOf(name, func(dir string) bool { n := l.find(dir); return n != nil && n.inside != plain })
	if kind := path.Base(name); !slices.Contains(l.Told, kind) && len(l.Told) < 1000 {
		l.Told, l.private, l.unsaved = append(l.Told, kind), append(l.private, untrusted.Name(name)), true
	}
}

// endJourney says what the user should know of a command, and closes its record.
func (l *Layer) endJourney() {
	line := func(items []string) string {
		if len(items) > maxNews {
			items = append(items[:maxNews], "and more")
		}
		return strings.Join(items, ", ")
	}
	if len(l.news) > 0 && l.command != nil {
		l.Say("in your project: %s; qubicle undo %s takes it back", line(l.news), l.command.ID)
	}
	if len(l.private) > 0 {
		l.Say("git ignores %s, so the changes there stay with your commands and out of your project; qubicle exec --review shows them", line(l.private))
	}
	if len(l.unreadable) > 0 {
		l.Say("the command has made these unreadable, so their changes stay out of your project:%s", pathlist.Of(slices.Compact(slices.Sorted(slices.Values(l.unreadable)))))
	}
	l.closeRecord()
	l.news, l.private, l.unreadable = nil, nil, nil
}

func (l *Layer) closeRecord() {
	if l.command != nil && len(l.command.Joins) == 0 && l.command.Pending == nil {
		_ = l.command.Drop() // it goes with the old ones otherwise
	}
	l.command = nil
}
