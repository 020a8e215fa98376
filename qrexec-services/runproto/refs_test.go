package runproto

import (
	"os/exec"
	"strings"
	"testing"
)

func TestPlainRefAccepts(t *testing.T) {
	for _, name := range []string{Stash, "refs/heads/main", "refs/heads/a/_b-c", "refs/tags/v1.0+2", "refs/heads/" + strings.Repeat("a", 189)} {
		if err := exec.Command("git", "check-ref-format", name).Run(); err != nil || !PlainRef(name) {
			t.Errorf("%q: PlainRef gives %t, and git %v", name, PlainRef(name), err)
		}
	}
}

func TestPlainRefRefuses(t *testing.T) {
	names := []string{"", "HEAD", "main", "refs/remotes/origin/main", "refs/replace/a", "refs/stash/a"}
	for _, branch := range []string{"", "-a", ".a", "a.", "a..b", "a//b", "a/", "a.lock", "a.lock/b", "a b", "a\n", "a@{1}", "a^", "é", strings.Repeat("a", 190)} {
		names = append(names, "refs/heads/"+branch)
	}
	for _, name := range names {
		if PlainRef(name) {
			t.Errorf("%q was accepted", name)
		}
	}
}
