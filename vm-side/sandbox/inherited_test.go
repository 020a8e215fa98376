package sandbox

import (
	"slices"
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
)

func TestInheritedVariablesYieldToSettings(t *testing.T) {
	from := runproto.Inherited{Env: []string{"LC_ALL=C.UTF-8", "LANG=POSIX", "TZ=UTC0", "NO_COLOR=1"}}
	for settings, want := range map[string]string{
		"":               "LC_ALL=C.UTF-8 LANG=POSIX TZ=UTC0 NO_COLOR=1",
		"LANG=C TZ=EST5": "NO_COLOR=1",
		"LC_TIME=C":      "LANG=POSIX TZ=UTC0 NO_COLOR=1 LANG=C.UTF-8",
	} {
		if got := strings.Join(inherit(from, strings.Fields(settings), true), " "); got != want {
			t.Errorf("with %q: got %q, want %q", settings, got, want)
		}
	}
}

func TestAnotherSystemGetsALocaleThatItHas(t *testing.T) {
	from := runproto.Inherited{Env: []string{"LANG=xx_XX.UTF-8"}}
	if got := slices.Concat(inherit(from, nil, true), inherit(from, nil, false)); !slices.Equal(got, []string{"LANG=C.UTF-8", "LANG=xx_XX.UTF-8"}) {
		t.Errorf("got %q", got)
	}
}
