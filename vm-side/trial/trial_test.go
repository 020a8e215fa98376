package trial

import (
	"net"
	"testing"

	"qubicle/vm-side/git/gittest"
)

// A sandbox may redirect a connection, so connecting alone does not show that the host was reached.
func TestOnlyTheTokenProvesThatACanaryWasReached(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	gittest.Must(t, err)
	defer listener.Close()
	go ServeToken(listener, "token")
	for token, want := range map[string]bool{"token": true, "other": false} {
		if got := receivesToken("tcp", listener.Addr().String(), token); got != want {
			t.Errorf("%s: got %v, want %v", token, got, want)
		}
	}
	if receivesToken("unix", t.TempDir()+"/absent", "token") {
		t.Error("a socket that does not exist was reached")
	}
}
