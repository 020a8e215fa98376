package dial

import (
	"strings"
	"testing"

	"qubicle/qrexec-services/qrexec"
)

func TestHintsFitTheService(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for service, install := range map[string]string{
		"qubicle.Run": "qubicle in the template of agent-dvm (by default agent-template)", "qubicle.Gateway": "qubicle-gateway in the gateway's template (by default agent-trusted-template)",
		"qubicle.Sign": "qubicle-vault in the vault's template (by default agent-trusted-template)", "qubicle.Approve": "qubicle-dom0 in dom0",
	} {
		call, isRun := qrexec.Call{Service: service}, service == "qubicle.Run"
		_, err := Qube("@default", call)
		if err == nil || !strings.HasPrefix(err.Error(), "qrexec-client-vm is not installed") || strings.Contains(err.Error(), "--layer") != isRun {
			t.Errorf("%s: %v", service, err)
		}
		for _, target := range []string{"", "@default"} {
			c := &Client{call: call, target: target}
			if hint := c.timeoutHint(); strings.Contains(hint, "connect_timeout") != isRun || strings.Contains(hint, "dom0") != (target != "") {
				t.Errorf("%s: %s", c, hint)
			}
		}
		if got := (&Client{call: call, target: "@dispvm:agent-dvm"}).provider(); got != install {
			t.Errorf("%s is provided by %s, want %s", service, got, install)
		}
	}
}
