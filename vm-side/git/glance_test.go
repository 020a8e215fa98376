package git_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func untracked(t *testing.T, repo git.Repo, options ...string) (names []string) {
	gittest.Must(t, repo.Untracked(func(name string) error { names = append(names, name); return nil }, options...))
	return names
}

func TestAGlanceFindsWhatAWholeWalkFinds(t *testing.T) {
	gittest.Isolate(t)
	names := []string{"a", "b", "out", "x.o", "'*'", "':c'"}
	for seed := range uint64(25) {
		random, script := rand.New(rand.NewPCG(seed, 0)), ""
		for range 14 {
			var parts []string
			for range 1 + random.IntN(3) {
				parts = append(parts, names[random.IntN(len(names))])
			}
			path, dir := "./"+strings.Join(parts, "/"), "./"+strings.Join(parts[:len(parts)-1], "/")
			script += fmt.Sprintf([]string{
				"mkdir -p %[2]s && touch %[1]s && git --literal-pathspecs add -f %[1]s", "mkdir -p %[2]s && touch %[1]s && git --literal-pathspecs add -f %[1]s",
				"mkdir -p %[2]s && touch %[1]s", "rm -rf %[1]s && mkdir -p %[1]s && touch %[1]s/new %[1]s/new.o", "mkdir -p %[1]s", "git init -q %[1]s",
				"mkdir -p %[2]s && echo b >%[2]s/.gitignore", "rm -rf %[1]s && ln -s absent %[1]s",
			}[random.IntN(8)]+" || : %[1]s %[2]s\n", path, dir)
		}
		dir := t.TempDir()
		gittest.Shell(t, dir, "git init -q; printf '*.o\\nout/\\n' >.git/info/exclude; exec 2>/dev/null\n"+script)
		whole, glancing := git.UserAt(t.Context(), dir+"/.git", dir), git.UserAt(git.Glance(t.Context()), dir+"/.git", dir)
		for _, options := range [][]string{nil, {"--ignored", "--directory"}} {
			if got, want := untracked(t, glancing, options...), untracked(t, whole, options...); !slices.Equal(got, want) {
				t.Fatalf("%s%q lists\n%q, want\n%q, with the strays %q", script, options, got, want, glancing.Strays())
			}
		}
	}
}

func TestAGlanceLooksAgainWhenTheIndexChanges(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "git init -q r; cd r; touch a; git add a")
	repo := git.UserAt(git.Glance(t.Context()), dir+"/r/.git", dir+"/r")
	before := untracked(t, repo)
	gittest.Shell(t, dir+"/r", "git rm -q --cached a")
	if after := untracked(t, repo); before != nil || !slices.Equal(after, []string{"a"}) {
		t.Errorf("got %q and then %q", before, after)
	}
}

func TestAGlanceKnowsTheIgnoreRulesOfASparseCheckout(t *testing.T) {
	dir := gittest.Isolate(t) + "/r"
	gittest.Shell(t, "/", "git init -q "+dir+"; cd "+dir+`; mkdir -p app a/b; touch app/f a/b/f; echo .env >a/.gitignore
git add .; git -c user.name=A -c user.email=a@example.com commit -qm all; git sparse-checkout set app; mkdir -p a/b; touch a/b/.env`)
	repo := git.UserAt(git.Glance(t.Context()), dir+"/.git", dir)
	if got := untracked(t, repo); got != nil {
		t.Errorf("%q is not ignored", got)
	}
}

func TestAGlanceKeepsNoErrorAndLastsASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		earlier, asked := git.Glance(t.Context()), 0
		timesAsked := func(err error) int {
			_, _ = git.UserAt(git.GlanceOn(t.Context(), earlier), "/none/.git", "/none").Recall("subject", func() ([]string, error) { asked++; return nil, err })
			return asked
		}
		got := []int{timesAsked(errors.New("failed")), timesAsked(nil)}
		earlier = git.Recent(earlier, time.Now())
		got = append(got, timesAsked(nil), timesAsked(nil))
		time.Sleep(time.Second)
		if got, want := append(got, timesAsked(nil)), []int{1, 2, 3, 3, 4}; !slices.Equal(got, want) {
			t.Errorf("got %d, want %d", got, want)
		}
	})
}

func TestNobodyWaitsInAGlanceBeyondTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		glance := git.Glance(t.Context())
		recall := func(ctx context.Context) error {
			_, err := git.UserAt(ctx, "/none/.git", "/none").Recall("subject", func() ([]string, error) { <-ctx.Done(); return nil, ctx.Err() })
			return err
		}
		go func() { _ = recall(glance) }()
		synctest.Wait()
		second, cancel := context.WithTimeout(glance, time.Millisecond)
		defer cancel()
		gittest.WantError(t, recall(second), "deadline exceeded")
	})
}
