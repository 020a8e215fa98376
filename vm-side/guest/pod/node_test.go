package pod

import (
	"net"
	"net/http/httptest"
	"slices"
	"testing"

	"qubicle/qrexec-services/runproto"
)

func TestAPodProbesItsOwnNode(t *testing.T) {
	kubelet := httptest.NewServer(nil)
	defer kubelet.Close()
	address := kubelet.Listener.Addr().String()
	_, port, _ := net.SplitHostPort(address)
	before := nodePorts
	nodePorts = []string{port}
	defer func() { nodePorts = before }()
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.2")
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
	t.Setenv(runproto.NodeVariable, "127.0.0.1")
	targets, err := clusterTargets()
	if got := reachable(targets); err != nil || !slices.Equal(got, []string{"its own node at " + address}) {
		t.Errorf("got %q, %v", got, err)
	}
}
