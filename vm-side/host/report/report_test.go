package report

import (
	"testing"

	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

func TestASummarySaysOnlyWhatIsKnown(t *testing.T) {
	for want, l := range map[string]Listing{
		"no checkpoint yet":                     {State: store.Running},
		"nothing came back":                     {State: store.Lost},
		"in place":                              {State: store.Running, Session: true},
		"no changes":                            {State: store.Finished, HasResult: true},
		"no changes in the part that came back": {State: store.Finished, HasResult: true, Incomplete: true},
		"1 file changed, +2 -0, 3 commits":      {State: store.Running, HasResult: true, Totals: review.Totals{Files: 1, Insertions: 2}, Commits: 3},
	} {
		if got := l.Summary(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
