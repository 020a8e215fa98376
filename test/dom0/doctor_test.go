package dom0

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestDoctorNamesTheHopThatFails(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		file, content string
		status        int
		said          []string
	}{
		"nothing": {"unused", "", 0, []string{"policy ok", "disposable ok", "run ok", "version ok", "gateway ok"}},
		"policy": {"policy.d/10-x.policy", "qubicle.Run * * * deny", 1,
			[]string{"qubes no", "policy no", "sudo qubesctl state.apply qubicle", "@dispvm:agent-dvm qubicle.Run+default"}},
		"disposable":       {"agent-dvm/rpc/qubicle.Run", "#!/bin/sh\nexit 127", 1, []string{"policy ok", "disposable no", `--targets="$(qvm-prefs agent-dvm template)"`}},
		"hostile":          {"agent-dvm/rpc/qubicle.Run", "#!/bin/sh\nprintf 'qubicle.Run 2\\n\\033]0;x\\a%999999s'", 1, []string{"disposable ok", "run no"}},
		"gateway's policy": {"policy.d/10-x.policy", "qubicle.Gateway * * * deny", 0, []string{"gateway no qrexec refused", "qubicle-dom0 check"}},
		"vault":            {"agent-vault/rpc/qubicle.Sign", "#!/bin/sh\nexit 127", 0, []string{"gateway ok", "vault no the target has no such service", "--targets=agent-trusted-template"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.Write("home/.config/qubicle/config.toml", "[profile.default]\nlayer = 'qubes'\n")
			w.Write("qubes/"+c.file, c.content+"\n")
			p := w.Start(`chmod -R +x $QREXEC_TEST_DIR; qubicle doctor`)
			p.Exits(c.status)
			harness.Contains(t, strings.Join(strings.Fields(p.Stdout.String()), " "), c.said...)
			harness.Equal(t, strings.Contains(p.Stdout.String(), "\x1b"), false)
		})
	}
}
