// Package sessiongit lets git work in a session. The sandbox has a private git folder that
// borrows the real one's objects. After each command, new branches, fast-forwards and staged files
// return from it through quarantine and review. The user's own changes go the other way.
//
// The private folder is hostile. Once the sandbox has started, the host opens no file in it, and only
// reads what git, run in the sandbox, says about it.
package sessiongit

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// Git runs git in one of the two repositories.
type Git func(stdin io.Reader, stdout io.Writer, args ...string) error

// state is what can travel between the two repositories.
type state struct {
	// head is a branch's full name, or else a commit.
	head string
	// refs has object names, by the ref's full name.
	refs map[string]string
	// index has no Path in its values.
	index map[string]git.Entry
	// unmerged is set during a conflict.
	unmerged bool
}

func (s state) commit() string {
	if strings.HasPrefix(s.head, "refs/") {
		return s.refs[s.head]
	}
	return s.head
}

// boundedBuffer fails a write past its limit.
type boundedBuffer struct {
	text  strings.Builder
	limit int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > b.limit {
		return 0, errors.New("git prints more than max_files allows")
	}
	return b.text.Write(p)
}

func (g Git) output(limit int, args ...string) (string, error) {
	out := boundedBuffer{limit: limit}
	err := g(nil, &out, args...)
	return out.text.String(), err
}

// read returns the state of a repository. Nothing in it is checked.
func (r *Repository) read(g Git) (s state, err error) {
	const perEntry = 400 // bytes, on average
	limit := perEntry*r.limits.Files + 1<<20
	s.refs, s.index = map[string]string{}, map[string]git.Entry{}
	var group errgroup.Group
	group.Go(func() error {
		head, err := g.output(limit, "symbolic-ref", "--quiet", "HEAD")
		if err != nil {
			head, err = g.output(limit, "rev-parse", "--verify", "HEAD")
		}
		s.head = strings.TrimSpace(head)
		return err
	})
	group.Go(func() error {
		listing, err := g.output(limit, "for-each-ref", "--format=%(objectname) %(refname) %(symref)")
		for line := range strings.Lines(listing) {
			if fields := strings.Fields(line); len(fields) == 2 && fields[1] != runproto.Stash {
				s.refs[fields[1]] = fields[0]
			}
		}
		return err
	})
	group.Go(func() error {
		// Unlike ls-files, this leaves out the files that are only meant to be added.
		listing, err := g.output(limit, "diff-index", "--cached", "-z", "--no-renames", "--ita-invisible-in-index", "--ignore-submodules=none", r.format.EmptyTree())
		for err == nil && listing != "" {
			var record, name string
			record, listing, _ = strings.Cut(listing, "\x00")
			name, listing, _ = strings.Cut(listing, "\x00")
			change, letter, parseErr := git.ParseRawChange(record)
			s.index[name], s.unmerged, err = git.Entry{Mode: change.NewMode, ID: change.NewID}, s.unmerged || letter == 'U', parseErr
		}
		return err
	})
	err = group.Wait()
	return s, err
}

// differing returns the keys whose values differ, in order.
func differing[V comparable](a, b map[string]V) (keys []string) {
	for key, value := range a {
		if b[key] != value {
			keys = append(keys, key)
		}
	}
	for key := range b {
		if _, found := a[key]; !found {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// set treats the zero value as no entry.
func set[V comparable](m map[string]V, key string, value V) {
	if value == *new(V) {
		delete(m, key)
	} else {
		m[key] = value
	}
}

// changes is a step from one state towards another.
type changes struct {
	// head is empty if it stays.
	head string
	// refs has the old and the new object name. An empty one stands for no ref.
	refs  map[string][2]string
	index []git.Entry
}

func (c changes) isEmpty() bool { return c.head == "" && len(c.refs)+len(c.index) == 0 }

// write makes the changes in a repository, and then in each of states, as far as it gets.
func (c changes) write(g Git, format git.Format, message string, states ...*state) error {
	none := strings.Repeat("0", len(format.EmptyTree()))
	if len(c.refs) > 0 {
		var commands []string
		for name, ids := range c.refs {
			commands = append(commands, fmt.Sprintf("update %s %s %s", name, cmp.Or(ids[1], none), cmp.Or(ids[0], none)))
		}
		if err := g(git.Terminated(commands, '\n'), io.Discard, "update-ref", "--no-deref", "-m", message, "--stdin"); err != nil {
			return err
		}
		for _, s := range states {
			for name, ids := range c.refs {
				set(s.refs, name, ids[1])
			}
		}
	}
	if c.head != "" {
		message := fmt.Sprintf("checkout: moving from %s to %s", short(states[0].head), short(c.head)) // git switch - reads this
		args := []string{"update-ref", "--no-deref", "-m", message, "HEAD", c.head}
		if strings.HasPrefix(c.head, "refs/") {
			args = []string{"symbolic-ref", "-m", message, "HEAD", c.head}
		}
		if err := g(nil, io.Discard, args...); err != nil {
			return err
		}
		for _, s := range states {
			s.head = c.head
		}
	}
	if len(c.index) == 0 {
		return nil
	}
	var removals, additions []string
	for _, e := range c.index {
		if e.Mode == "" {
			removals = append(removals, "0 "+none+"\t"+e.Path)
		} else {
			additions = append(additions, fmt.Sprintf("%s %s\t%s", e.Mode, e.ID, e.Path))
		}
	}
	if err := g(git.Terminated(append(removals, additions...), 0), io.Discard, "update-index", "-z", "--index-info"); err != nil {
		return err
	}
	for _, s := range states {
		for _, e := range c.index {
			set(s.index, e.Path, git.Entry{Mode: e.Mode, ID: e.ID})
		}
	}
	return nil
}
