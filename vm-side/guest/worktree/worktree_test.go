package worktree

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

// prepare commits what script makes, and prepares a guest's folder from it.
func prepare(t *testing.T, script string, configure func(*Preparation)) Collection {
	dir := gittest.Isolate(t)
	ids := strings.Fields(gittest.Shell(t, dir, "mkdir scratch; git init -q project; cd project\n"+script+`
git add -A; git commit -qm first; git repack -qad; git rev-parse HEAD HEAD^{tree}`))
	p := Preparation{
		Manifest: runproto.Manifest{Format: "sha1", Repository: true, Head: ids[0], Tree: ids[1], Branch: "refs/heads/main"},
		Limits:   runproto.Limits{Size: 10_000, Files: 1000}, Dir: dir,
	}
	configure(&p)
	p.Steps = Steps{Write: true, Finish: true, Unpack: true}
	gittest.Must(t, p.Receive(t.Context(), bundle(t, dir)))
	_, err := p.Run(t.Context(), nil)
	gittest.Must(t, err)
	return Collection{Manifest: p.Manifest, Limits: p.Limits, Workspace: dir + "/" + WorkspaceDir, Store: dir + "/" + StoreDir, Scratch: dir + "/scratch"}
}

// bundle returns the packs of the project in dir.
func bundle(t *testing.T, dir string) io.Reader {
	return strings.NewReader(gittest.Shell(t, dir, "cd project/.git/objects/pack; tar c pack-*.pack pack-*.idx"))
}

// changes returns a result's Work, and how its files differ from those that were sent.
func changes(t *testing.T, c Collection, result *bytes.Buffer) (work runproto.Work, diff string) {
	gittest.Must(t, frame.Read(result, runproto.MaxRequest, &work))
	gittest.Must(t, os.WriteFile(c.Scratch+"/pack", result.Bytes(), 0o600))
	return work, gittest.Shell(t, c.Scratch+"/../project", "git unpack-objects -q <../scratch/pack >/dev/null; echo $(git diff --name-status --no-renames "+c.Manifest.Tree+" "+work.Tree+")")
}

func TestCollect(t *testing.T) {
	for _, test := range []struct {
		name, agent, want, problem string
		commits                    bool
	}{
		{name: "edits", agent: `test -z "$(git status --short)"; echo 2 >a; rm b; touch c x.log`, want: "M a D b A c"},
		{name: "a commit with an ignored file", agent: "echo log >x.log; git add -f x.log; git commit -qm log", want: "A x.log", commits: true},
		{name: "no repository", agent: "rm -rf .git; echo 2 >a", want: "M a"},
		{name: "a borrowed folder", agent: "mkdir cache; touch cache/x cache2", want: "A cache2"},
		{name: "too large", agent: "seq 10000 >a; echo 2 >b", want: "M b", problem: "over the limit"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := prepare(t, "echo 1 >a; echo 1 >b; echo '*.log' >.gitignore", func(*Preparation) {})
			c.Borrowed = []string{"cache"}
			gittest.Shell(t, c.Workspace, test.agent)
			var result bytes.Buffer
			gittest.Must(t, c.Collect(t.Context(), &result))
			work, got := changes(t, c, &result)
			if got != test.want || work.HasCommits() != test.commits || !strings.Contains(work.Problem, test.problem) {
				t.Errorf("got %q and %+v, want %q", got, work, test.want)
			}
		})
	}
}

func TestSyncOverwritesNothingThatTheHostHasNotSeen(t *testing.T) {
	c := prepare(t, "echo 1 >a; mkdir d; echo 1 >d/b", func(*Preparation) {})
	dir := filepath.Dir(c.Store)
	ids := strings.Fields(gittest.Shell(t, dir+"/project", "echo 2 >a; rm -r d; git commit -qam second; git repack -qad; git rev-parse HEAD^{tree} HEAD~:a HEAD:a"))
	s := runproto.Sync{Users: runproto.Manifest{Tree: ids[0]}, Changes: []runproto.FileChange{
		{Path: "a", OldMode: "100644", OldID: ids[1], NewMode: "100644", NewID: ids[2]},
		{Path: "d/b", OldMode: "100644", OldID: ids[1], NewMode: string(git.Absent), NewID: strings.Repeat("0", 40)},
	}}
	for _, step := range []struct{ agent, stale, want string }{{"echo agent >a", "a", "a d agent"}, {"echo 1 >a", "", "a 2"}} {
		gittest.Shell(t, c.Workspace, step.agent)
		stale, err := c.Sync(t.Context(), s, bundle(t, dir))
		if got := gittest.Shell(t, c.Workspace, "echo * $(cat a)"); err != nil || !strings.HasSuffix(stale, step.stale) || (stale == "") != (step.stale == "") || got != step.want {
			t.Errorf("after %s: got %q, the stale paths %q and %v", step.agent, got, stale, err)
		}
	}
}
