package git

import (
	"context"
	"slices"
	"strings"
	"sync"
)

// glance has what git has said, by the question.
type glance struct{ answers sync.Map }

type glanceKey struct{}

// Glance returns a context for one look at the user's files. In it Remembered asks git each question
// only once, so it must not outlast a prompt or a write of ours.
func Glance(ctx context.Context) context.Context {
	if ctx.Value(glanceKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, glanceKey{}, new(glance))
}

// Remembered is List, with the answer that git has given earlier in the same Glance. The caller must not change it.
func (r Repo) Remembered(args ...string) ([]string, error) {
	return remember(r.ctx, r.question(args...), func() ([]string, error) { return r.List(nil, args...) })
}

func (r Repo) question(args ...string) string {
	return strings.Join(slices.Concat([]string{r.dir}, r.env, r.args, args), "\x00")
}

func remember[T any](ctx context.Context, question string, ask func() (T, error)) (T, error) {
	g, isGlance := ctx.Value(glanceKey{}).(*glance)
	if !isGlance {
		return ask()
	}
	answer, _ := g.answers.LoadOrStore(question, sync.OnceValues(ask))
	return answer.(func() (T, error))()
}

// maxStrays keeps git quick, which compares each path with each of them.
const maxStrays = 100

// Strays returns the topmost paths of the working tree that the index lacks, whether ignored or not.
// It returns "." if they are many, or if git could not tell.
func (r Repo) Strays() []string {
	// A folder in the place of a tracked file counts only as killed.
	args := []string{"ls-files", "-z", "--others", "--killed", "--directory"}
	names, _ := remember(r.ctx, r.question(append(args, r.IndexVersion())...), func() ([]string, error) {
		isComplete := true
		names, err := r.OnUnreadable(func(string) { isComplete = false }).List(nil, args...)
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
