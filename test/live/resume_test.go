package live

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

const keepNotes = "[profile.default]\ncheckpoint = \"200ms\"\nkeep = [\"~/notes\"]\n"

func TestResumeBringsBackFilesCommitsSettingsAndKeptPaths(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure("[profile.default]\nkeep = [\"~/notes\"]\n")
		w.Write("project/sub/agent", `mkdir -p ~/notes; echo turn >>~/notes/log; echo turn >>~/other; echo turn >>f; git add f; git commit -qm turn
			pwd; cat ~/notes/log ~/other f | xargs; git rev-list --count HEAD`)
		w.Sh("git init -q; git add .; git commit -qm one; cd sub; qubicle run $L --name r --timeout 1h -- sh agent")
		p := w.Start("cd /; qubicle resume r")
		p.Exits(0, "with profile default, layer "+strings.TrimSpace(w.Sh("echo ${L#*=}"))+", timeout 1h", "2 commits")
		harness.Equal(t, p.Stdout.String(), w.Path("project/sub")+"\nturn turn turn turn turn\n3\n")

		// Only a resume of that run gets them.
		for _, flags := range []string{"", "--continue r"} {
			w.Start("qubicle run $L $1 -- sh -c 'ls ~/notes'", flags).Exits(2, "No such file")
		}
	})
}

func TestResumeAfterALostGuest(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure(keepNotes)
		startIdle(w)
		w.Sh("qubicle shell -- sh -c 'echo work >f; mkdir ~/notes; echo said >~/notes/log'")
		w.Until("zcat $RUNS/*/result*/kept | grep -qa said")
		w.AwaitCheckpoint()
		harness.Must(t, syscall.Kill(harness.OldestBelow(t, w.Holder(), "serve qubicle.Run"), syscall.SIGKILL))
		w.Start("qubicle wait r").Exits(125, "the guest died", "last checkpoint")
		harness.Equal(t, w.Sh("qubicle resume r -- sh -c 'cat f ~/notes/log'"), "work\nsaid\n")
	})
}

func TestGoingBackToACheckpoint(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure(keepNotes)
	startIdle(w)
	w.Sh("qubicle shell -- sh -c 'mkdir ~/notes; echo good >~/notes/log'")
	w.Until("zcat $RUNS/*/result*/kept | grep -qa good")
	good := regexp.MustCompile(`r@\d+`).FindString(w.Sh("qubicle shell -- sh -c 'echo good >/tmp/g; mv /tmp/g g'; qubicle diff 2>&1"))
	w.Sh("qubicle shell -- rm f; qubicle diff; qubicle shell -- sh -c 'echo bad >~/notes/log'; qubicle stop")
	harness.Contains(t, w.Sh("qubicle show r"), good+" ", "(final)")
	harness.Equal(t, changes(w, good), "modified g")
	harness.Equal(t, w.Sh("qubicle resume --name again $1 -- sh -c 'cat g ~/notes/log; ls'", good), "good\ngood\nf\ng\n")
	harness.Equal(t, w.Sh("qubicle apply $1; cat g; ls; qubicle apply r; ls", good), "good\nf\ng\ng\n")

	w.Start("qubicle diff r@99").Exits(1, "has no checkpoint 99", "qubicle show")
	w.Start("qubicle diff r@last").Exits(1, "names no checkpoint")
	w.Start("qubicle drop $1", good).Exits(1, "takes a whole run")
}

func TestCheckpointsAreBounded(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Sh(`qubicle shell -- sh -c 'echo 0 >n'; qubicle apply`)
	for range 4 {
		w.Sh(`for i in {1..10}; do qubicle shell -- sh -c 'echo more >>n'; qubicle diff >/dev/null; done`)
	}
	harness.Equal(t, w.Sh("qubicle stop; qubicle show | grep -c ^r@; ls -d $RUNS/*/result* | wc -l"), "33\n33\n")
	harness.Equal(t, w.Sh("qubicle apply; wc -l <n; qubicle undo; cat n; qubicle undo; ls"), "41\n0\nf\ng\n")
}

func TestKeptStateHoldsOnlyFiles(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure(keepNotes)
	w.Write("home/secret", "secret")
	w.Sh(`qubicle run -- sh -c 'mkdir ~/notes; cd ~/notes; ln -s $0 link; mkfifo pipe; touch file' ~/secret`)
	harness.Equal(t, w.Sh("qubicle resume -- sh -c 'ls ~/notes'"), "file\n")
	w.Start(`qubicle run -- sh -c 'touch f; mkdir ~/notes; truncate -s 1G ~/notes/big'`).Exits(0, "at most 256 MiB can be kept", "1 file changed")
}

func TestKeepTakesOnlyPathsBelowTheHome(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	for _, path := range []string{"/etc", "notes", "~", "~/", "~/../x"} {
		w.Configure(fmt.Sprintf("[profile.default]\nkeep = [%q]\n", path))
		w.Start("qubicle run -- true").Exits(125, "keep", "~/")
	}
}
