package dom0

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"qubicle/internal/version"
	"qubicle/test/harness"
)

// The self-test runs against the stand-in for qrexec. That has the services, but
// is no Xen and no systemd, and the self-test must say so.
func TestSelfTest(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("bin/qvm-ls", `#!/bin/sh
echo 'disp7|DispVM|qubicle-agent,qubicle-agent-default
agent-dvm|AppVM|qubicle-agent,qubicle-agent-default
agent-vault|AppVM|qubicle-vault
work|AppVM|created-by-dom0,qubicle-client-default'`)
	w.Write("bin/qvm-run", `#!/bin/sh
case "$3 $4" in
'work '* | '--dispvm=agent-dvm qubicle pipe '*) { printf '%s; exit\n' "$4"; cat; } | bash ;;
*) printf '\033]0;title\a'; exit 0 ;; # as when qrexec-client rejects its arguments
esac`)
	w.Write("bin/qvm-volume", "#!/bin/sh\necho False")
	w.Write("bin/systemctl", "#!/bin/sh\nexit 3")
	w.Write("bin/qubicle-dom0", "#!/bin/sh\nexit 1")
	w.Write("qubes/agent-gateway/home/.config/qubicle/config.toml", "[profile.default.gateway]\nunlisted = 'deny'\n")
	w.Sh(`chmod +x ../bin/*; ssh-keygen -q -t ed25519 -N '' -f ../key`)
	w.Start(`exec ssh-agent -D -a "$1"`, w.Path("agent")).Prints("SSH_AUTH_SOCK")
	key := strings.Fields(w.Sh(`SSH_AUTH_SOCK=$1 ssh-add -q ../key; ssh-keygen -l -f ../key`, w.Path("agent")))[1]
	w.Write("qubes/agent-vault/home/.config/qubicle/config.toml", fmt.Sprintf(
		"[profile.default.vault]\nallow_network = true\nagent = %q\n[[profile.default.vault.rule]]\nkey = %q\nuse = ['commit']\naction = 'allow'\n", w.Path("agent"), key))

	const selfTest = `PATH=$PWD/../bin:$PATH exec "$SOURCE/scripts/self-test" "$@"`
	w.Start(selfTest, "a;b").Exits(2, "usage")
	w.Start(selfTest, "web").Exits(2, "no qube has the tag qubicle-agent-web")
	p := w.Start(selfTest, "--report")
	p.Exits(1)
	var kept []string
	for line := range strings.Lines(p.Stdout.String()) {
		if promise, ok := strings.CutPrefix(line, "ok    "); ok {
			kept = append(kept, promise)
		}
	}
	log := w.Sh(`cat "$TMPDIR"/qubicle-self-test.*`)
	harness.Equal(t, strings.Join(kept, ""), `work comes back, and only by apply
ignored files stay behind
a planted .envrc is held
the pipeline from dom0 prints a patch
the gateway refuses an unlisted host
an approved commit is signed
`)
	report := w.Sh(`cat "$TMPDIR"/qubicle-report.*`)
	harness.Contains(t, report, "the client's qubicle "+version.Version+"\nthe disposable's qubicle-guest unknown\n", "FAIL  a denied commit is not\n", "ok    an approved")
	harness.Equal(t, regexp.MustCompile(`agent-|disp7|title|SHA256`).FindString(report), "")
	if !strings.Contains(p.Stdout.String(), "\n9 failed") || !strings.Contains(log, "_]0;title_") {
		t.Fatalf("a vault that never asks went unnoticed, or an escape reached the log: %s", p)
	}
}
