//go:build engines

// Package kubernetes tests the kubernetes layer with a real API server, etcd and kubectl. The node is a stand-in.
package kubernetes

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
