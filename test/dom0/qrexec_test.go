package dom0

import (
	"os"
	"testing"

	"qubicle/test/harness"
)

// TestQrexecBehavesAsExpected holds the stand-in and upstream to the same behaviour.
func TestQrexecBehavesAsExpected(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	call := func(service string) *harness.Process {
		w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+service+"\n")
		return w.Start(`chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; printf 'in\0\377' | qrexec-client-vm @dispvm:agent-dvm qubicle.Run+default`)
	}
	p := call(`cat; echo " $QREXEC_REMOTE_DOMAIN $QREXEC_SERVICE_FULL_NAME $1"; stat -L -c %F /dev/stdin /dev/stdout; echo aside >&2; exit 7`)
	p.Exits(7, "aside")
	harness.Equal(t, p.Stdout.String(), "in\x00\xff work qubicle.Run+default default\nsocket\nsocket\n")
	call("kill -KILL $$").Exits(137)

	// A disposable reaches its own profile's gateway, and no other service.
	w.Write("qubes/agent-gateway/rpc/qubicle.Gateway", "#!/bin/sh\necho \"$QREXEC_REMOTE_DOMAIN\" | tr -d 0-9\n")
	w.Sh("chmod +x $QREXEC_TEST_DIR/agent-gateway/rpc/*")
	p = call("qrexec-client-vm @default qubicle.Gateway+default </dev/null")
	p.Exits(0)
	harness.Equal(t, p.Stdout.String(), "disp\n")
	harness.Equal(t, w.Sh("QREXEC_TEST_QUBE=agent-dvm qrexec-client-vm @default qubicle.Gateway+default"), "agent-dvm\n")
	for _, refused := range []string{
		"@default qubicle.Gateway+other", "@adminvm qubicle.Approve+sign", "agent-vault qubicle.SshAgent+default",
		"@dispvm:agent-dvm qubicle.Run+default", "work qubes.Filecopy",
	} {
		call("qrexec-client-vm "+refused+" </dev/null").Exits(126, "Request refused")
	}

	// An earlier file wins, from the next call on.
	w.Write("qubes/policy.d/10-test.policy", "qubicle.Run * work @dispvm:agent-dvm deny\n")
	call("true").Exits(126, "Request refused")
}

func TestTheTestsAreNotRoot(t *testing.T) {
	if os.Getuid() == 0 {
		t.Fatal("running as root")
	}
}
