package git

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

// glance has what git has said, by the question.
type glance struct {
	answers sync.Map
	began   time.Time
}

type answer struct {
	done  chan struct{}
	value any
	err   error
}

type glanceKey struct{}

// Glance returns a context for one look at the user's files. In it Remembered asks git each question
// only once, so it must not outlast a prompt or a write of ours.
func Glance(ctx context.Context) context.Context {
	if ctx.Value(glanceKey{}) != nil {
		return ctx
	}
	return newGlance(ctx)
}

func newGlance(ctx context.Context) context.Context {
	return context.WithValue(ctx, glanceKey{}, &glance{began: time.Now()})
}

// GlanceOn is Glance, with the answers of an earlier one if that is Recent.
func GlanceOn(ctx, earlier context.Context) context.Context {
	return Glance(Recent(context.WithValue(ctx, glanceKey{}, earlier.Value(glanceKey{})), time.Time{}))
}

// Recent replaces a Glance with a new one, unless it began within the last second, and after since.
func Recent(ctx context.Context, since time.Time) context.Context {
	if g, isGlance := ctx.Value(glanceKey{}).(*glance); isGlance && (time.Since(g.began) >= time.Second || !g.began.After(since)) {
		return newGlance(ctx)
	}
	return ctx
}

// Remembered is List, with the answer that git has given earlier in the same Glance. The caller must not change it.
func (r Repo) Remembered(args ...string) ([]string, error) {
	return remember(r.ctx, r.question(args...), func() ([]string, error) { return r.List(nil, args...) })
}

// RememberedOfObjects is Remembered for a question about objects, to which all repositories that have them give the same answer.
func (r Repo) RememberedOfObjects(args ...string) ([]string, error) {
	return remember(r.ctx, strings.Join(args, "\x00"), func() ([]string, error) { return r.List(nil, args...) })
}

// Recall returns what ask has found in this working tree earlier in the same Glance, unless the index has changed since.
func (r Repo) Recall(subject string, ask func() ([]string, error)) ([]string, error) {
	return remember(r.ctx, r.question(subject, r.IndexVersion()), ask)
}

func (r Repo) question(args ...string) string {
	return strings.Join(slices.Concat([]string{r.dir}, r.env, r.args, args), "\x00")
}

func remember[T any](ctx context.Context, question string, ask func() (T, error)) (T, error) {
	g, isGlance := ctx.Value(glanceKey{}).(*glance)
	if !isGlance {
		return ask()
	}
	stored, isAsked := g.answers.LoadOrStore(question, &answer{done: make(chan struct{})})
	a := stored.(*answer)
	if !isAsked {
		defer close(a.done)
		value, err := ask()
		a.value, a.err = value, err
		return value, err
	}
	select {
	case <-a.done:
		if a.err == nil {
			return a.value.(T), nil
		}
	case <-ctx.Done():
	}
	return ask() // the cause of an error may have passed, or be that of the first to ask
}

// maxStrays keeps git quick, which compares each path with each of them.
const maxStrays = 100

// Strays returns the topmost paths of the working tree that the index lacks, whether ignored or not.
// It returns "." if they are many, or if git could not tell.
func (r Repo) Strays() []string {
	names, _ := r.Recall("strays", func() ([]string, error) {
		isComplete := true
		// A folder in the place of a tracked file counts only as killed.
		names, err := r.OnUnreadable(func(string) { isComplete = false }).List(nil, "ls-files", "-z", "--others", "--killed", "--directory")
		if err != nil || !isComplete || len(names) > maxStrays {
			return []string{"."}, nil //nolint:nilerr // Untracked meets the error again
		}
		return names, nil
	})
	return names
}

// Untracked calls each for what ls-files --others --exclude-standard lists with these options. In a
// Glance, all such calls share one walk through the folders of tracked files.
func (r Repo) Untracked(each func(name string) error, options ...string) error {
	args := slices.Concat([]string{"ls-files", "-z", "--others", "--exclude-standard"}, options)
	if r.ctx.Value(glanceKey{}) != nil {
		strays := r.Strays()
		if len(strays) == 0 {
			return nil
		} else if strays[0] != "." {
			// .git matches nothing. If all paths were in one folder, git would miss the ignore files above it that only the index has.
			r, args = r.With("GIT_LITERAL_PATHSPECS=1"), append(args, "--", ".git")
			for _, name := range strays {
				args = append(args, strings.TrimSuffix(name, "/"))
			}
		}
	}
	return r.Records(nil, 0, each, args...)
}
