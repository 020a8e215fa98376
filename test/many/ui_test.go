package many

import (
	"regexp"
	"strings"
	"testing"

	"qubicle/test/harness"
)

func openUI(w *harness.World, environment string) *harness.Tmux {
	m := w.NewTmux(80, 24)
	m.Enter(environment + " qubicle ui")
	m.Shows("? help")
	return m
}

// press presses a key, and waits for text.
func press(m *harness.Tmux, key, text string) {
	m.Do("send-keys", key)
	m.Shows(text)
}

func TestADayInTheUI(t *testing.T) {
	w := withHost(newWorld(t), "check = [\"sh\", \"verify\"]\n")
	startAtTerminal(w, "a", "./helper")
	w.Sh("qubicle run -d --name busy -- sleep 600 </dev/null; mkdir ../other; cd ../other; qubicle run --name far --check true -- touch x")
	awaitActivity(w, "a", "waiting")
	attached := w.NewTmux(80, 24)
	attached.Enter("qubicle attach a")
	attached.Shows("ready>")

	m := openUI(w, "")
	m.Shows("> a     waiting")
	m.Shows("│ready>")
	press(m, "p", "far")
	press(m, "p", "project, 2 runs")
	press(m, "s", "Message for a")
	m.Enter(fetch + " >got; echo 2 >n")
	m.Shows("APPROVAL")
	m.Do("send-keys", "a")
	choose(m, "o")
	m.Shows("2 files +2 -1")
	attached.Shows("echo 2 >n") // so nobody was detached

	press(m, "d", "+the manual")
	m.Do("send-keys", "G")
	press(m, "c", "Comment on n:1")
	m.Enter("echo 3 >n")
	m.Shows("1 comment")
	press(m, "s", "Send 1 comment to a")
	press(m, "Enter", "sent the message")
	w.Until("qubicle shell a -- grep -qx 3 n")
	harness.Contains(t, w.Sh("qubicle shell a -- sh -c 'cat ~/told'"), "n:1\n> 2\necho 3 >n\n")

	press(m, "d", "since you last read")
	m.Shows("1 -2")
	harness.Equal(t, strings.Contains(m.String(), "the manual"), false)
	press(m, "Escape", "CHECK")
	press(m, "c", "has passed")
	press(m, "A", "Apply 3 files of run a?")
	press(m, "y", "takes it back")
	harness.Equal(t, w.Sh("cat n got; echo mine >mine"), "3\nthe manual\n")
	press(m, "S", "1 file")
	w.Until("qubicle shell a -- test -e mine")

	press(m, "Enter", "ready>")
	attached.Shows("attached in another terminal")
	m.Do("send-keys", "C-]", "d")
	m.Shows("? help")
	press(m, "x", "Stop run a?")
	press(m, "y", "r resume")
	press(m, "r", "told before: 6")
	w.Sh("qubicle stop a busy")
	m.Shows("D drop")
	press(m, "D", "for good?")
	press(m, "y", "dropped")
	m.Do("send-keys", "q")
	m.ShowsPrompt()
}

func TestOnlyWhatTheUIHasShownIsApplied(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh("qubicle run --name a -- sh -c 'echo short >a.txt; seq 100 >long; echo export X=1 >.envrc'")
	m := openUI(w, "NO_COLOR=1")
	press(m, "d", "held  .envrc")
	screen := m.Do("capture-pane", "-pe")
	harness.Equal(t, regexp.MustCompile(`\[3[0-8]`).MatchString(screen), false)
	harness.Equal(t, strings.Index(screen, ".envrc") < strings.Index(screen, "a.txt"), true)
	press(m, "G", "100 +100")
	press(m, "A", "You have not seen all of long")
	w.Start("qubicle apply a -- long").Exits(126, "long")
	m.Do("send-keys", "g", "n", "n", "m")
	press(m, "A", "Apply 1 file of run a?")
	press(m, "y", "partly applied")
	w.HasOnly(".git a.txt helper n verify")

	press(m, "d", "[ ]         long")
	m.Do("send-keys", "Space", "Space", "Space", "Space", "Space", "Space")
	m.Shows("100 +100")
	press(m, "A", "These changes are held")
	press(m, "y", "takes it back")
	w.HasOnly(".git a.txt helper long n verify")
}

func TestCommentsOutliveTheirLineAndTheirRun(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh("qubicle run --name a -- sh -c 'echo 2 >n'")
	m := openUI(w, "")
	m.Do("send-keys", "d", "G", "c") // which wait for the diff
	m.Enter("too small")
	m.Shows("1 comment")
	press(m, "Escape", "CHECK")
	w.Sh(`qubicle resume a -- sh -c 'printf "0\n2\n" >n; yes "" | head -n 4000000 >z'`)
	m.Shows("2 files")
	press(m, "d", "n:1: too small")
	m.Shows("The diff is too large to show here")
}

func TestNothingLeavesItsPane(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		const noise = `printf '\033]2;forged\007\033]52;c;ZXZpbA==\007\033[2J\033[1;1H\033[31m%0300d\r\n\033[?1049l\033c\342\200\256 漢%0300d\nlast'; sleep 600`
		startAtTerminal(prepare(w), "drawn", "sh", "-c", noise)
		w.Sh(`qubicle run $L -d --name piped -- sh -c "$1" </dev/null`, strings.ReplaceAll(noise, `1;1H`, `9B`))
		awaitActivity(w, "drawn", "waiting")
		m := openUI(w, "")
		for name, key := range map[string]string{"drawn": "g", "piped": "G"} {
			m.Shows("1 waiting") // which puts it first
			press(m, key, "── "+name)
			m.Shows("│last")
			lines := strings.Split(m.Do("capture-pane", "-p"), "\n")
			harness.Contains(t, lines[0], "Qubicle: project, 2 runs")
			harness.Contains(t, lines[23], "q quit")
			for _, line := range lines[5:22] {
				harness.Equal(t, line == "" || strings.HasPrefix(line, "│"), true)
			}
		}
		harness.Equal(t, m.Do("list-buffers"), "")
		harness.Equal(t, strings.Contains(m.Do("display", "-p", "#{pane_title}"), "forged"), false)
		if strings.HasSuffix(t.Name(), "qubes") {
			press(m, "a", "only dom0 asks and answers")
		}
		w.Sh("qubicle stop drawn piped")
	})
}

func TestTheUINeedsATerminal(t *testing.T) {
	prepare(newWorld(t)).Start("qubicle ui").Exits(1, "this needs a terminal", "qubicle events --json")
}
