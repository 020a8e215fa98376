package history

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/test/harness"
)

var (
	sequences = flag.Int("sequences", 12, "how many random sequences the model runs")
	firstSeed = flag.Int("seed", 1, "the seed of the first one")
	steps     = flag.Int("steps", 16, "how many steps each has")
)

// The user and the agents write words that are unique, each into a slot that only one of them owns:
// a line of the file "shared", or a file of its own. So the model knows without git where every word must be.
type slot struct {
	// owner is the name of a run, "user", "exec", or "" once nobody may write there.
	owner string
	// word is what was written last, or "" if that was deleted.
	word string
}

const sharedSlots = 40

var wordPattern = regexp.MustCompile(`w[0-9]+x[0-9]+`)

type model struct {
	*harness.World
	t      *testing.T
	random *rand.Rand
	log    []string

	slots []slot
	words int
	// runs has every run that has not been dropped, oldest first, and live those that are running.
	runs, live []string
	count      int
	// wild is set once the user has done something that may rightly lead to a conflict.
	wild, stashed, elsewhere, forked bool
}

func TestRandomSequencesKeepTheInvariants(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m := &model{World: harness.NewWorld(t), t: t, random: rand.New(rand.NewPCG(uint64(seed), 0))}
			m.Env = append(m.Env, "L=--layer="+harness.Layers[seed%len(harness.Layers)])
			m.Configure("[profile.default]\ncheckpoint = \"1h\"\n")
			defer func() {
				if t.Failed() {
					t.Logf("the sequence was:\n%s", strings.Join(m.log, "\n"))
				}
			}()
			m.sh(fmt.Sprintf(`for i in $(seq 0 %d); do printf '%%s:\n-%%s\n--%%s\n' $i $i $i; done >shared; git init -q; git add -A; git commit -qm first`, sharedSlots-1))
			m.start("run $L")
			for range *steps {
				m.step()
			}
			m.finish()
		})
	}
}

func (m *model) sh(script string) string {
	m.log = append(m.log, script)
	return m.Sh(script)
}

// try runs a command of ours, which may fail only with one of the excuses, and reports whether it has succeeded.
func (m *model) try(script string, excuses ...string) bool {
	m.log = append(m.log, script)
	p := m.Start(script)
	if m.wild || m.stashed {
		excuses = append(excuses, "conflict")
	}
	if p.Status() != 0 && !slices.ContainsFunc(excuses, func(text string) bool { return strings.Contains(p.Stderr.String(), text) }) {
		m.t.Fatalf("%s", p)
	}
	return p.Status() == 0
}

func (m *model) pick(names []string) string { return names[m.random.IntN(len(names))] }

func (m *model) start(command string) string {
	m.count++
	name := fmt.Sprint("r", m.count)
	if !m.try(fmt.Sprintf("qubicle %s -d --name %s -- sleep 600", command, name), "in the middle of a merge") {
		return ""
	}
	m.runs, m.live = append(m.runs, name), append(m.live, name)
	return name
}

// write returns the script that puts a new word into a new slot of the owner, or into one of its old ones, or clears that.
func (m *model) write(owner string) string {
	i := m.random.IntN(len(m.slots) + 1)
	if i == len(m.slots) || m.slots[i].owner != owner || m.slots[i].word == "" || (owner == "user" || owner == "exec") && m.stashed {
		i, m.slots = len(m.slots), append(m.slots, slot{owner: owner})
	} else if m.random.IntN(3) == 0 {
		return m.set(i, "")
	}
	m.words++
	return m.set(i, fmt.Sprintf("w%dx%d", i, m.words))
}

func (m *model) set(i int, word string) string {
	m.slots[i].word = word
	switch {
	case i%2 == 0 && i < sharedSlots:
		return fmt.Sprintf("sed -i s/^%d:.*/%[1]d:%s/ shared", i, word)
	case word == "":
		return fmt.Sprintf("rm -f file%d", i)
	}
	return fmt.Sprintf("echo %s >file%d", word, i)
}

func (m *model) agent(run, script string) {
	m.sh(fmt.Sprintf("qubicle shell %s -- sh -ec '%s'", run, script))
}

func (m *model) step() {
	if len(m.live) == 0 {
		m.resume()
		return
	}
	run := m.pick(m.live)
	switch n := m.random.IntN(120); {
	case n >= 100:
		m.useExec()
	case n < 24:
		m.agent(run, m.write(run)+"; "+m.write(run))
	case n < 28:
		m.agent(run, "git add -A; git commit -q --allow-empty -m agent")
	case n < 36:
		m.sh(m.write("user"))
	case n < 39:
		m.publish(run)
	case n < 48:
		m.apply(m.pick(m.runs), m.pick([]string{"", "", "", " -- shared"}))
	case n < 55:
		m.try("qubicle undo "+m.pick(m.runs), "nothing to undo", "conflict with undoing")
		m.wild = m.wild || m.stashed || len(m.runs) > 1
		m.checkNothingIsLost()
	case n < 67:
		m.try("qubicle sync "+run+m.pick([]string{"", " --markers"}), "in the middle of a merge")
		m.checkNothingIsLost()
	case n < 71:
		m.stop(run, "qubicle stop "+run)
	case n < 75 && len(m.runs) < 4:
		m.fork(run)
	case n < 90:
		m.useGit()
	default:
		m.fail(run)
	}
}

func (m *model) stop(run, script string) {
	m.sh(script)
	m.live = slices.DeleteFunc(m.live, func(other string) bool { return other == run })
}

// resume continues the newest run, which may then be dropped: the new one has all its work.
func (m *model) resume() {
	from := m.runs[len(m.runs)-1]
	name := m.start("resume " + from + m.pick([]string{"", " --sync"}))
	if name == "" {
		name = m.start("resume " + from)
	}
	for i := range m.slots {
		if m.slots[i].owner == from {
			m.slots[i].owner = name
		}
	}
	if m.random.IntN(2) == 0 {
		m.sh("qubicle drop " + from)
		m.runs = slices.DeleteFunc(m.runs, func(other string) bool { return other == from })
	}
}

func (m *model) fork(run string) {
	number := regexp.MustCompile(`"number": *([0-9]+)`).FindAllStringSubmatch(m.sh("qubicle show --json "+run), -1)
	m.forked = true
	m.start(fmt.Sprintf("resume %s@%s", run, number[m.random.IntN(len(number))][1]))
}

func (m *model) useGit() {
	switch n := m.random.IntN(10); {
	case m.stashed && n < 7:
		m.unstash()
	case m.stashed:
	case n < 3:
		m.stashed = m.sh("git stash -q "+m.pick([]string{"", "-u"})+"; git stash list") != ""
	case m.elsewhere:
		m.elsewhere = false
		m.sh("git switch -q main; git branch -qD other")
	case n < 5:
		m.elsewhere, m.wild = true, true
		m.sh("git switch -qc other")
	case n < 7:
		m.sh("git add -A; git commit -q --allow-empty -m mine " + m.pick([]string{"", "--amend"}))
	default: // a pull, with or without a rebase
		m.sh("git add -A; git commit -q --allow-empty -m mine; git switch -q --detach HEAD~ 2>/dev/null || git switch -q --detach; " + m.write("mate") +
			"; git add -A; git commit -qm mate; mate=$(git rev-parse HEAD); git switch -q main; git " + m.pick([]string{"rebase -q", "merge -q --no-edit"}) + " $mate")
		m.slots[len(m.slots)-1].owner = ""
	}
}

// unstash keeps a stash that git cannot restore, where its words still count.
func (m *model) unstash() {
	m.stashed = false
	const pop = "git add -A; git commit -q --allow-empty -m aside; git stash pop -q >/dev/null 2>&1 || echo failed; git reset -q HEAD~"
	if m.sh(pop) != "" {
		m.wild = true
	}
}

// holderOf returns a word for the shell that stands for the process of a live run or a session.
func holderOf(name string) string {
	const lockers = `grep -F :$(stat -c %i $dir)' ' /proc/locks | awk '/WRITE/ {print $5}'` // a read of that file can skip or repeat a line
	return fmt.Sprintf(`$(for dir in $(dirname $(grep -l '"name": "%s"' $RUNS/*/run.json)); do for try in 1 2 3; do %s; done; done | tail -n 1)`, name, lockers)
}

// fail kills a command or the holder, or fills the disk, in the middle of something.
func (m *model) fail(run string) {
	command := m.pick([]string{"apply", "apply", "undo"})
	holder := "$(qubicle show " + run + " >/dev/null)" + holderOf(run) // which takes a checkpoint
	fault, when := m.pick([]string{"renameat,renameat2:signal=KILL", "write:error=ENOSPC", "mkdirat,linkat,renameat:error=ENOSPC"}), 1+m.random.IntN(5)
	if strings.HasPrefix(fault, "write") { // the first is the request to the holder
		when++
	}
	inject := fmt.Sprintf("strace -f -qq -o /dev/null -e inject=%s:when=%d%s qubicle %s %s", fault, when, m.pick([]string{"", "+"}), command, run)
	switch m.random.IntN(5) {
	case 0:
		m.stop(run, fmt.Sprintf("holder=%s; qubicle sync %s & sleep 0.%02d; kill -KILL $holder; wait; qubicle wait %[2]s || true", holder, run, m.random.IntN(30)))
	case 1:
		m.sh(fmt.Sprintf("holder=%s; prlimit --pid $holder --fsize=0:; qubicle sync %s || true; prlimit --pid $holder --fsize=unlimited:", holder, run))
	case 2:
		write := m.write(run)
		m.stop(run, fmt.Sprintf("holder=%s; prlimit --pid $holder --fsize=0:; qubicle shell %s -- sh -c '%s'; fails 1 'the guest keeps the work' qubicle stop %[2]s; "+
			"prlimit --pid $holder --fsize=unlimited:; qubicle stop %[2]s", holder, run, write))
	default:
		m.wild = m.wild || command == "undo" && (m.stashed || len(m.runs) > 1)
		m.sh(inject + " || true; qubicle list >/dev/null")
	}
	m.checkNothingIsLost()
}

func wordsIn(text string) map[string]bool {
	words := map[string]bool{}
	for _, word := range wordPattern.FindAllString(text, -1) {
		words[word] = true
	}
	return words
}

func (m *model) project() map[string]bool { return wordsIn(m.Sh("cat $(ls -A | grep -v ^.git$)")) }

// apply checks that the project changes by just what diff has shown, or not at all.
func (m *model) apply(run, paths string) {
	want, patch := m.project(), m.Start("qubicle diff "+run+paths)
	patch.Status()
	if m.try("qubicle apply "+run+paths, "already applied", "so the project has its work", "changes nothing at", "before any work came back", "in the middle of a merge") {
		for _, sign := range []string{"-", "+"} {
			for word := range wordsIn(strings.Join(regexp.MustCompile(`(?m)^\`+sign+`.*`).FindAllString(patch.Stdout.String(), -1), " ")) {
				want[word] = sign == "+"
			}
		}
		maps.DeleteFunc(want, func(_ string, has bool) bool { return !has })
		m.wild = m.wild || m.stashed
		m.forked = m.forked || len(m.runs) > 1 && patch.Stdout.String() == "" // which records nothing, so an earlier run still has what this one deleted
	}
	if got := m.project(); !maps.Equal(got, want) && !m.wild {
		m.t.Fatalf("apply has left %v, and diff promised %v:\n%s", got, want, patch)
	}
}

// publish checks that a branch gets all the words of the run's agent that its files have.
func (m *model) publish(run string) {
	name := m.pick([]string{"pr", run})
	m.try("qubicle apply " + run + " --force --branch " + name)
	files, branch := wordsIn(m.Sh("qubicle shell "+run+" -- sh -c 'cat *'")), m.Start("git grep -h w "+name)
	if branch.Status() > 1 { // there was nothing to store
		return
	}
	for _, s := range m.slots {
		if s.owner == run && files[s.word] && !wordsIn(branch.Stdout.String())[s.word] && !m.wild {
			m.t.Fatalf("%s is not on the branch %s", s.word, name)
		}
	}
}

func (m *model) checkNothingIsLost() {
	script := `cat $(ls -A | grep -v ^.git$); for stash in $(git stash list --format=%H); do git stash show -p --include-untracked $stash | grep ^+ || true; done`
	if m.wild { // an undo on another branch, or one that was stashed, leaves the work in the user's commit
		script += "; git grep -h w main || true"
	}
	for _, run := range m.runs {
		script += "; qubicle diff " + run + " | grep ^+ || true"
	}
	found := wordsIn(m.Sh(script))
	for _, s := range m.slots {
		if s.word != "" && !found[s.word] {
			m.t.Fatalf("%s is neither in the project nor in a diff", s.word)
		}
	}
}

// finish applies everything. Unless there was a conflict, the project must then have just the newest words.
func (m *model) finish() {
	if m.stashed {
		m.unstash()
	}
	if len(m.live) > 0 {
		m.sh("qubicle stop " + strings.Join(m.live, " "))
	}
	m.random.Shuffle(len(m.runs), func(i, j int) { m.runs[i], m.runs[j] = m.runs[j], m.runs[i] })
	for _, run := range m.runs {
		m.apply(run, "")
	}
	m.checkNothingIsLost()
	got := m.project()
	for i, s := range m.slots {
		for word := range got {
			// A fork may bring back what the first run has made and deleted, if that is applied in part.
			if strings.HasPrefix(word, fmt.Sprintf("w%dx", i)) && word != s.word && !m.wild && (s.word != "" || !m.forked) {
				m.t.Fatalf("%s has come back in place of %q", word, s.word)
			}
		}
		if s.word != "" && !got[s.word] && !m.wild {
			m.t.Fatalf("%s has not reached the project", s.word)
		}
	}
}
