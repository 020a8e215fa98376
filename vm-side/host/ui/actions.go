package ui

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
)

// action is a key of the list that does something to the selected run.
type action struct {
	key, word, about string
	fits             func(row) bool
	do               func(*app, row)
}

func actions() []action {
	isRun := func(r row) bool { return !r.Session }
	isLive := func(r row) bool { return r.isLive() && isRun(r) }
	hasEnded := func(r row) bool { return !r.isLive() }
	hasWork := func(r row) bool { return isLive(r) || r.HasResult }
	plain := func(doing, command string) func(*app, row) {
		return func(a *app, r row) { a.start(r.run, doing, command, r.ID) }
	}
	confirmed := func(title, doing, command string) func(*app, row) {
		return func(a *app, r row) {
			a.confirm(fmt.Sprintf(title, r.run.Label()), describe(r), func() { a.start(r.run, doing, command, r.ID) })
		}
	}
	return []action{
		{"enter", "attach", "attach to the agent's terminal; Ctrl-] and then d comes back", isLive, func(a *app, r row) { a.lend(r.run, false, "attach", r.ID) }},
		{"d", "diff", "read the diff, comment on it, and apply all or a part", hasWork, func(a *app, r row) { a.openDiff(r.run, false) }},
		{"s", "send", "send a message, which resumes a run that has ended", isRun, func(a *app, r row) { a.askForMessage(r.run) }},
		{"c", "check", "run the check on the work as it is now", hasWork, (*app).check},
		{"A", "apply", "apply the work, once you have read it", hasWork, func(a *app, r row) { a.openDiff(r.run, true) }},
		{"u", "undo", "take the last apply back", func(r row) bool { return r.Applied || r.Branch != "" }, confirmed("Take back the last apply of run %s?", "Undoing", "undo")},
		{"x", "stop", "stop the run, and keep its work", row.isLive, confirmed("Stop run %s?", "Stopping", "stop")},
		{"r", "resume", "continue the run in a new guest", hasEnded, func(a *app, r row) { a.start(r.run, "Resuming", "resume", "--detach", r.ID) }},
		{"D", "drop", "delete the run and its work", hasEnded, confirmed("Delete run %s and its work for good?", "Dropping", "drop")},
		{"S", "sync", "merge your newer commits and edits into the run", isLive, plain("Syncing", "sync")},
	}
}

func (a *app) act(x action, r row) {
	if x.fits(r) {
		x.do(a, r)
	} else {
		a.note = fmt.Sprintf("There is nothing to %s in run %s now.", x.word, r.run.Label())
	}
}

func describe(r row) string {
	lines := append([]string{r.Status() + "; " + r.Summary()}, r.DescribeCheck(report.SummaryLines)...)
	if r.Check != nil {
		lines[1] = "Its check has " + lines[1]
	}
	return strings.Join(lines, "\n")
}

// check asks for a command only if the run and its profile have none.
func (a *app) check(r row) {
	profile, _ := plan.LoadProfile(r.Profile) // the command reports a mistake
	if len(r.run.CheckCommand)+len(profile.Check) > 0 {
		a.start(r.run, "Checking", "check", r.ID)
		return
	}
	a.ask("Command that checks run "+r.run.Label(), a.lastCheck, func(line string) {
		if strings.TrimSpace(line) != "" {
			a.lastCheck = line
			a.start(r.run, "Checking", "check", r.ID, "--", "sh", "-c", line)
		}
	})
}

// askForMessage offers a message again that could not be sent, or was not answered.
func (a *app) askForMessage(run *store.Run) {
	a.ask("Message for "+run.Label(), cmp.Or(a.unsent, strings.Join(run.Unanswered(), "\n\n")), func(text string) {
		a.unsent = ""
		if strings.TrimSpace(text) != "" {
			a.startWith(run, "Sending to", text, func(failed bool) {
				if failed {
					a.unsent = text
				} else if run.State != store.Running {
					_ = run.SetInbox(nil) // at worst it is offered again
				}
			}, "send", run.ID)
		}
	})
}

func command(run *store.Run, args ...string) *exec.Cmd {
	self, _ := os.Executable() // starting it reports the error
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), "PATH="+sandbox.UserPath)
	if fsutil.Exists(string(run.Project)) {
		cmd.Dir = string(run.Project)
	}
	return cmd
}

func (a *app) lend(run *store.Run, pause bool, args ...string) {
	a.err = a.screen.Lend(command(run, args...), pause)
}

func (a *app) start(run *store.Run, doing string, args ...string) {
	a.startWith(run, doing, "", func(bool) {}, args...)
}

// startWith runs a command of qubicle's in the background, and shows what it says. It goes on if the user quits.
func (a *app) startWith(run *store.Run, doing, input string, onEnd func(failed bool), args ...string) {
	a.note = fmt.Sprintf("%s run %s…", doing, run.Label())
	go func() {
		said, err := capture(command(run, args...), input)
		a.post(a.ctx, func() {
			said = strings.TrimSpace(strings.ReplaceAll("\n"+said, "\nqubicle: ", "\n"))
			a.note = strings.TrimSpace(said[strings.LastIndexByte(said, '\n')+1:])
			onEnd(err != nil)
			if (err != nil || strings.Contains(said, "\nwarning: ") || strings.Contains(said, "\n  ") && args[0] == "sync") && a.dialog == nil && a.input == nil {
				a.note, a.dialog = "", &dialog{title: fmt.Sprintf("%s run %s", doing, run.Label()), text: cmp.Or(said, fmt.Sprint(err)), help: "esc back"}
			}
		})
	}()
}

// capture uses files, which unlike pipes outlive this process.
func capture(cmd *exec.Cmd, input string) (string, error) {
	var files [2]*os.File
	for i := range files {
		fd, err := unix.MemfdCreate("qubicle", unix.MFD_CLOEXEC)
		if err != nil {
			return "", err
		}
		files[i] = os.NewFile(uintptr(fd), "memory")
		defer files[i].Close()
	}
	if _, err := files[0].WriteAt([]byte(input), 0); err != nil {
		return "", err
	} else if input != "" {
		cmd.Stdin = files[0]
	}
	cmd.Stderr, cmd.SysProcAttr = files[1], &syscall.SysProcAttr{Setsid: true}
	err := cmd.Run()
	said, _ := io.ReadAll(io.NewSectionReader(files[1], 0, 1<<20))
	return string(said), err
}
