package live

import (
	"encoding/json"
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestALiveDiffIsFresh(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		startIdle(w)
		harness.Equal(t, w.Sh("qubicle diff"), "")
		// Each step leaves the size and the modification time as they were, or undoes an earlier one.
		for _, step := range []struct{ script, want string }{
			{"cp -p g /tmp/g; echo h >g; touch -r /tmp/g g", "modified g"},
			{"echo g >g; mkdir d; touch d/new; chmod +x f", "added d/new, modified f"},
			{"rm -r d g; chmod -x f; mkdir g; seq 5 >g/in", "deleted g, added g/in"},
			{"rm -r g; echo g >g; echo log >.gitignore; touch log", "added .gitignore"},
			{"git add -f log", "added .gitignore, added log"},
		} {
			w.Sh(`qubicle shell -- sh -ec "$1"`, step.script)
			harness.Equal(t, changes(w, "r"), step.want)
		}
		w.Sh("qubicle diff >../live; qubicle stop; qubicle diff | cmp - ../live")
	})
}

// changes returns the status and path of each file that a run has changed.
func changes(w *harness.World, run string) string {
	var shown struct {
		Changes []struct{ Status, Path string }
	}
	harness.Must(w.T, json.Unmarshal([]byte(w.Sh("qubicle show --json $1", run)), &shown))
	var all []string
	for _, change := range shown.Changes {
		all = append(all, change.Status+" "+change.Path)
	}
	return strings.Join(all, ", ")
}

func TestSync(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		startIdle(w)
		w.Sh("qubicle shell -- sed -i 1s/.*/agent/ f; sed -i '$s/.*/user/' f; rm g; mkdir d; echo new >d/n; chmod +x d/n; echo .env >.gitignore; touch .env")
		project := w.Fingerprint("project", true)
		w.Start("qubicle sync").Exits(0, "4 files changed there")
		harness.Equal(t, w.Fingerprint("project", true), project)
		harness.Equal(t, w.Sh(`qubicle shell -- sh -c 'sed -n "1p;\$p" f; ls -A; test -x d/n'`), "agent\nuser\n.git\n.gitignore\nd\nf\n")
		harness.Equal(t, changes(w, "r"), "modified f")
		w.Start("qubicle sync").Exits(0, "0 files changed there")

		// The run's base has moved for good: after its end, and in a run that resumes it.
		w.Sh("qubicle stop; qubicle resume -- touch later")
		harness.Equal(t, changes(w, "r"), "modified f, added later")
		harness.Equal(t, w.Sh(`echo newer >d/n; qubicle apply; sed -n '1p;$p' f; cat d/n`), "agent\nuser\nnewer\n")
	})
}

func TestASyncWithAConflictChangesNothing(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Sh("qubicle shell -- sed -i 1s/.*/agent/ f; sed -i 1s/.*/user/ f; echo more >>g")
	w.Start("qubicle sync").Exits(1, "nothing was changed:\n    f\n", "qubicle apply r --markers")
	harness.Equal(t, w.Sh("qubicle shell -- sh -c 'head -n 1 f; cat g'"), "agent\ng\n")

	// What the hint says must work.
	w.Start("qubicle apply r --markers").Exits(1, "conflicts to resolve")
	harness.Equal(t, w.Sh("(echo both; seq 2 20) >f; qubicle sync; qubicle shell -- sh -c 'head -n 1 f; cat g'"), "both\ng\nmore\n")
	harness.Equal(t, changes(w, "r"), "")

	w.Sh("qubicle shell -- sh -c 'echo log >.gitignore; echo agent >log'; echo user >log")
	w.Start("qubicle sync").Exits(1, "has ignored files there, or has a sparse checkout without them:\n    log")
	harness.Equal(t, w.Sh("qubicle shell -- cat log"), "agent\n")
}

func TestASyncDoesNotWriteThroughALink(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Sh("mkdir ../victim d; touch d/n; qubicle shell -- sh -c 'echo d >.gitignore; ln -s $0 d' $1", w.Path("victim"))
	w.Start("qubicle sync").Exits(1, "nothing was changed")
	harness.Equal(t, w.Sh("ls ../victim"), "")
}

func TestApplyingALiveRunInParts(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		startIdle(w)
		w.Sh("qubicle shell -- sh -c 'echo 1 >n; echo x >x; touch gone'; qubicle apply --exclude x")
		w.HasOnly(".git f g gone n")
		w.Sh("git add .; git commit -qm part; qubicle shell -- sh -c 'echo 2 >n; rm gone'")
		harness.Equal(t, changes(w, "r"), "deleted gone, modified n, added x")
		harness.Contains(t, w.Sh("qubicle list"), "applied in part")
		harness.Equal(t, w.Sh("qubicle apply; cat n x; qubicle undo; cat n gone; qubicle apply"), "2\nx\n1\n")
		w.Sh("echo user >>g; qubicle sync; qubicle shell -- sh -c 'echo 3 >n'; qubicle stop")
		harness.Equal(t, changes(w, "r"), "modified n")
		harness.Equal(t, w.Sh("qubicle apply; cat n g"), "3\ng\nuser\n")
		w.HasOnly(".git f g n x")
	})
}

func TestALiveApplyHoldsWhatAnyApplyHolds(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Start("qubicle shell -- touch .envrc; qubicle apply").Exits(126, ".envrc")
	w.Start("qubicle apply --branch b").Exits(126, ".envrc")
	w.Start("qubicle drop r").Exits(1, "still running")
	w.HasOnly(".git f g")
}
