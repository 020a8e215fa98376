package many

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"qubicle/test/harness"
)

// withModel counts the calls that reach the API anthropic.
func withModel(w *harness.World, settings string) *atomic.Int64 {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		fmt.Fprint(out, `{"usage": {"input_tokens": 1, "output_tokens": 1}}`)
	}))
	w.T.Cleanup(server.Close)
	w.Write("home/key", harness.APIKey)
	w.ConfigureGateway(fmt.Sprintf("[profile.default.gateway.api.anthropic]\nkey_file = \"~/key\"\nupstream = %q\n%s\n", server.URL, settings))
	return &calls
}

const callModel = `curl -sf -o /dev/null -d '{"model":"m","max_tokens":1}' $ANTHROPIC_BASE_URL/v1/messages`

func TestACheckHasOnlyTheResult(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		calls := withModel(w, w.VaultRule("key", `use = ["commit"]`+"\naction = \"allow\""))
		prepare(w).Sh("mkdir node_modules; echo mine >node_modules/m; printf 'node_modules\\nignored\\n' >.gitignore")
		const look = callModel + `; echo "model $?" | grep -x 'model 0'; git commit -qS --allow-empty -m signed 2>/dev/null && echo signed; cat ~/planted /tmp/planted ignored node_modules/m n 2>/dev/null; true`
		const plant = `for file in ~/planted /tmp/planted ignored node_modules/m; do echo planted >$file; done; echo 3 >n; `
		harness.Equal(t, w.Sh(`qubicle run $L --check "$1" -- sh -c "$2$1"`, look, plant), "model 0\nsigned\n"+strings.Repeat("planted\n", 4)+"3\n")
		harness.Equal(t, w.Sh("qubicle output --check"), "mine\n3\n")
		harness.Equal(t, calls.Load(), 1)
		harness.Equal(t, w.Sh("ls $RUNS | wc -l"), "1\n")
	})
}

func TestARootedCheckOnQubesReachesNothing(t *testing.T) {
	w := prepare(newWorld(t))
	w.Write("qubes/agent-check-dvm/rpc/qubicle.Run", `#!/bin/sh
for service in Gateway Sign; do qrexec-client-vm @default qubicle.$service+default </dev/null >&2; echo $? >>`+w.Path("statuses")+`; done
exec `+harness.Source("qrexec-services/qubes-rpc/qubicle.Run"))
	w.Sh("chmod +x ../qubes/agent-check-dvm/rpc/*; qubicle run --layer qubes --check true -- touch x")
	harness.Equal(t, w.Sh("cat ../statuses"), "126\n126\n")

	w.Configure("[profile.default]\ncheck_dispvm = \"absent\"\n")
	w.Start("qubicle check").Exits(125, "the disposable template absent")
	harness.Equal(t, list(w, "")[0].Verdict(), "did not run")
	w.Configure("[profile.default]\ncheck_dispvm = \"agent-dvm\"\n")
	w.Start("qubicle check").Exits(125, "where the keys can be reached")
}

func TestAVerdictBelongsToOneResult(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh("qubicle run -d --name a -- sleep 600 </dev/null")
	w.Start("qubicle check a").Exits(125, "run a has no check")
	verdictAfter := func(script string) string {
		w.Sh(`qubicle shell a -- sh -c "$1"; qubicle show a`, script)
		return list(w, "a")[0].Verdict()
	}
	w.Start("qubicle check a -- sh verify").Exits(1, "n is 1", "failed with status 1")
	harness.Equal(t, verdictAfter("echo 3 >n"), "")
	w.Start("qubicle check a -- sh verify").Exits(0, "passed")
	harness.Equal(t, verdictAfter("touch x"), "")
	w.Start("qubicle apply a; qubicle undo").Exits(0, "has changed since it was checked")
	harness.Equal(t, verdictAfter("rm x"), "passed")
	harness.Equal(t, verdictAfter("echo 2 >n; echo true >verify; mkdir src; touch Makefile src/a_test.go src/contest.go"), "")
	w.Start("qubicle check a -- sh verify").Exits(0, "tests or build files: Makefile, src/a_test.go, verify\n")
	w.Sh("qubicle stop a")
	harness.Equal(t, list(w, "a")[0].Verdict(), "passed, tests changed")
}

func TestApplyWaitsForAPass(t *testing.T) {
	w := newWorld(t)
	w.Configure("[profile.default]\ncheck = [\"sh\", \"verify\"]\n")
	prepare(w).Start("qubicle run --apply -- sh -c 'echo 2 >n'").Exits(1, "failed with status 1", "nothing was applied, because the work has not passed its check")
	w.Start("qubicle apply --dry-run; qubicle wait").Exits(1)
	w.Sh("grep -qx 1 n; qubicle run -- true") // which has no work to check
	w.Start("qubicle run --apply -- sh -c 'echo 3 >n; exit 5'").Exits(5, "nothing was applied")
	w.Sh("qubicle run --apply -- sh -c 'echo 3 >n'; grep -qx 3 n")

	w.Sh("qubicle run -d --name slow --apply --check 'sleep 600' -- touch x </dev/null")
	harness.Eventually(t, func() bool { return list(w, "slow")[0].Checking }, "the check")
	w.Sh("qubicle stop slow; test ! -e x")
	harness.Equal(t, list(w, "slow")[0].Verdict(), "")
	w.Start("qubicle check slow -- true; qubicle wait slow").Exits(125, "was not checked")

	w.Start("qubicle run -d --apply --check 'sleep 1' -- sh -c 'echo 5 >n' </dev/null; echo 6 >n; qubicle wait").Exits(125, "apply   failed", "conflict")

	w.Start("qubicle run --name wrong -- sh -c 'echo 2 >n'").Exits(1)
	w.Sh("qubicle check wrong -- true")
	harness.Equal(t, list(w, "wrong")[0].Verdict(), "failed")
}

func TestRounds(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		calls := withModel(w, "max_requests = 3")
		prepare(w)
		const run = `qubicle run $L --check 'sh verify' --rounds $1 --env "ON_FAILURE=$2" -- ./helper -p "$3" </dev/null`
		w.Start(run, "5", "echo $(($(cat n) + 1)) >n; cp ~/told told", "touch x").Exits(0, "round 3 of 5 begins", "passed")
		harness.Contains(t, w.Sh("qubicle diff -- told"), "+n is 1", "+n is 2", "ended with status 1")
		p := w.Start(run, "2", "echo more >>x", "touch x")
		p.Exits(1, "round 2 of 2 begins", "failed with status 1")
		harness.Equal(t, strings.Count(p.Stderr.String(), "begins"), 1)

		p = w.Start(run, "100", callModel+"; date +%N >x", callModel+"; touch x")
		p.Exits(1, "no further round, because the budget is spent")
		harness.Equal(t, calls.Load(), 3)
	})
}

func TestRoundsThatCannotWork(t *testing.T) {
	w := prepare(newWorld(t))
	w.Start("qubicle run --rounds 2 -- true").Exits(125, "--rounds needs a check")
	w.Start("qubicle run --rounds 0 --check true -- true").Exits(125, "from 1 to 1000")
	w.Start("qubicle run --workspace none --check true -- true").Exits(125, "nothing to check")
	s := w.OnTerminal("qubicle run --rounds 2 --check true -- ./helper")
	s.Prints("./helper -p PROMPT")
	s.Exits(125)
}

func TestTheCheckRanksAGroup(t *testing.T) {
	w := prepare(newWorld(t))
	const attempts = `case $QUBICLE_INDEX in 1) echo 2 >n ;; 2) echo true >verify ;; 3) echo 3 >n; seq 9 >more ;; 4|5) echo 3 >n ;; esac`
	w.Sh(`qubicle run -d --count 6 --name try -- sh -c "$1" </dev/null; qubicle wait try`, attempts)
	harness.Contains(t, w.Sh("qubicle check try -- sh verify"), "SAME AS", "passed, tests changed")
	var ranking string
	for _, l := range list(w, "try") {
		ranking += fmt.Sprint(l.Index, l.SameAs, " ")
	}
	harness.Equal(t, ranking, "4 5try-4 3 2 1 6 ")
	w.Start("qubicle diff try").Exits(1, "try is a group", "qubicle list try ranks them")
	w.Start("qubicle apply try-4; qubicle drop try").Exits(0, "kept run try-4", "dropped 5 runs")
	harness.Equal(t, w.Sh("qubicle undo; cat n"), "1\n")

	w.Start("qubicle drop --applied").Exits(0, "dropped 0 runs")
	w.Sh("qubicle apply try-4; qubicle run --name part -- touch a b; qubicle apply part -- a; qubicle run --name whole --apply -- touch c")
	w.Start("qubicle drop --applied").Exits(0, "dropped 2 runs")
	harness.Equal(t, list(w, "")[0].Name, "part")
}

func TestDropAppliedKeepsAllThatIsNot(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh(`qubicle run -d --name early -- sleep 600 </dev/null; qubicle shell -- touch one; qubicle show; qubicle shell -- touch two; qubicle stop
		qubicle apply early@1 --branch early
		qubicle run -- touch x y; qubicle apply --exclude y --branch some
		qubicle run -- touch x y; qubicle apply --exclude y
		qubicle run -- sh -c 'git branch side $(git commit-tree -m side HEAD^{tree}); touch z'; qubicle apply
		qubicle run --name whole -- touch w; qubicle apply --branch whole`)
	w.Start("qubicle drop --applied; qubicle show whole").Exits(1, "dropped 1 run")
}
