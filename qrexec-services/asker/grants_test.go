package asker

import (
	"context"
	"errors"
	"testing"

	"qubicle/qrexec-services/approve"
)

func TestOnlyForRunIsRemembered(t *testing.T) {
	var grants Grants
	denied := errors.New("denied")
	for i, step := range []struct {
		scope   []string
		answer  approve.Answer
		refusal error
		by      string
	}{
		{[]string{"a", "b"}, approve.Once, nil, "prompt"},
		{[]string{"a", "b"}, approve.ForRun, denied, "prompt"},
		{[]string{"a", "b"}, approve.ForRun, nil, "prompt"},
		{[]string{"a", "b"}, approve.Deny, nil, "grant"},
		{[]string{"ab", ""}, approve.Deny, denied, "prompt"},
	} {
		asked := false
		by, err := grants.Ask(t.Context(), func(context.Context, approve.Question) (approve.Answer, error) {
			asked = true
			return step.answer, step.refusal
		}, &approve.Sign{}, step.scope...)
		if by != step.by || !errors.Is(err, step.refusal) || asked != (step.by == "prompt") {
			t.Errorf("step %d: by %s, asked is %t, %v", i, by, asked, err)
		}
	}
}

func TestASecondQuestionWaitsForTheFirst(t *testing.T) {
	var grants Grants
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := grants.Ask(t.Context(), func(context.Context, approve.Question) (approve.Answer, error) {
		// A nil Asker would panic if this question were asked while the first is pending.
		if _, err := grants.Ask(ended, nil, &approve.Sign{}, "key"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want Canceled", err)
		}
		return approve.Once, nil
	}, &approve.Sign{}, "key")
	if err != nil {
		t.Error(err)
	}
}
