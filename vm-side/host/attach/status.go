package attach

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"qubicle/dom0/prompt"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func (s *streams) showStatus(data []byte) {
	var status live.Status
	if json.Unmarshal(data, &status) != nil {
		return
	}
	s.status.Store(&status)
	words, report := string(status.Activity), "state=working"
	switch status.Activity {
	case store.Waiting:
		report = "state=idle"
	case store.Approval:
		words, report = "approval (Ctrl-] a)", "state=blocked:kind=permission"
	}
	s.console.SetState(fmt.Sprintf("%s: %s in %s", words, status.Label, filepath.Base(status.Project)), report)
}

// answer shows the run's oldest question.
func (s *streams) answer(dialog terminal.Dialog) {
	questions := ask.Waiting()
	i := slices.IndexFunc(questions, func(q ask.Question) bool { return q.Run != "" && q.Run == s.current().ID })
	if i < 0 {
		dialog.Ask("Qubicle has no question about this run. On Qubes OS, only dom0 asks.\n\nPress a key to go back. ", 0, func() bool { return true })
		return
	}
	q := questions[i]
	key := dialog.Ask(fmt.Sprintf("%s\n\nAllow %s? Any other key goes back. ", q.Text(), q.Choices()), prompt.MinAnswerTime, q.IsOpen)
	if answer := q.Chosen(key); answer != "" {
		q.Answer(answer)
	}
}

func (s *streams) current() live.Status { return *cmp.Or(s.status.Load(), &live.Status{}) }
