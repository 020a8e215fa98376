package pod

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
)

const (
	// answerTimeout is far above a round trip inside a cluster. Every run waits this long if packets are dropped.
	answerTimeout = time.Second
	// Some network plugins apply a policy a moment after the pod has started.
	policyTries    = 5
	policyInterval = time.Second
)

// nodePorts are those of the kubelet, kube-proxy and ssh.
var nodePorts = []string{"10250", "10256", "22"}

type target struct{ what, network, address string }

// checkNetwork returns an error if the pod can reach the cluster's API, its DNS, its node, or one of more. It
// catches a cluster that ignores network policies, and proves nothing about other addresses.
func checkNetwork(more []string) error {
	targets, err := clusterTargets()
	if err != nil {
		return err
	}
	resolver, _ := os.ReadFile("/etc/resolv.conf") // a cluster need not have DNS
	for line := range strings.Lines(string(resolver)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			address := net.JoinHostPort(fields[1], "53")
			targets = append(targets, target{"the cluster's DNS", "udp", address}, target{"the cluster's DNS", "tcp", address})
		}
	}
	for _, address := range more {
		targets = append(targets, target{"an address in unreachable", "tcp", address})
	}
	reached := reachable(targets)
	for try := 1; len(reached) > 0 && try < policyTries; try++ {
		time.Sleep(policyInterval)
		reached = reachable(targets)
	}
	if len(reached) == 0 {
		return nil
	}
	return failure.Hint(fmt.Errorf("the cluster does not enforce the network policy: the pod can reach %s; the project was not sent", strings.Join(reached, " and ")),
		"apply Qubicle's manifests, and use a network plugin that enforces NetworkPolicy; "+
			"Kubernetes lets a plugin exempt the pod's own node, and then the plugin's own rules must deny that")
}

// clusterTargets returns those that the pod's variables name.
func clusterTargets() ([]target, error) {
	host, node := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv(runproto.NodeVariable)
	if host == "" || node == "" {
		return nil, errors.New("the pod's network cannot be checked, because the node has not set KUBERNETES_SERVICE_HOST and " + runproto.NodeVariable)
	}
	targets := []target{{"the cluster's API", "tcp", net.JoinHostPort(host, os.Getenv("KUBERNETES_SERVICE_PORT"))}}
	for _, port := range nodePorts {
		targets = append(targets, target{"its own node", "tcp", net.JoinHostPort(node, port)})
	}
	return targets, nil
}

func reachable(targets []target) []string {
	reached := make([]string, len(targets))
	var trying sync.WaitGroup
	for i, t := range targets {
		trying.Go(func() {
			if t.answers() {
				reached[i] = t.what + " at " + t.address
			}
		})
	}
	trying.Wait()
	return slices.Compact(slices.DeleteFunc(reached, func(text string) bool { return text == "" }))
}

// answers counts a refusal as no answer, because some plugins enforce a policy by refusing.
func (t target) answers() bool {
	conn, err := net.DialTimeout(t.network, t.address, answerTimeout)
	if err != nil {
		return false
	}
	defer conn.Close()
	if t.network == "tcp" {
		return true
	}
	question := dnsmessage.Question{Name: dnsmessage.MustNewName("kubernetes.default.svc.cluster.local."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}
	query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack() // it is well formed
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	_, _ = conn.Write(query)
	n, _ := conn.Read(make([]byte, 512))
	return n > 0
}
