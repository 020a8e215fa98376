// Qubicle-gateway is a guest's only way to the network. It runs in the qube that holds the API keys.
package main

import (
	"fmt"
	"os"
	"strings"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/gateway"
)

const usage = `Usage:
  qubicle-gateway log [--json]            print the audit log
  qubicle-gateway serve qubicle.Gateway   serve one qrexec call
`

func main() {
	var err error
	status := 1
	switch line := strings.Join(os.Args[1:], " "); line {
	case "serve " + gateway.Service.Name:
		status, err = failure.Internal, serve()
	case "log", "log --json":
		err = audit.Print(os.Stdout, os.Stderr, "qubicle-gateway", "", line != "log")
	case "--version":
		fmt.Println("qubicle-gateway version", version.Version)
	case "--help", "-h", "help":
		fmt.Print(usage)
	default:
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	if err != nil {
		failure.Print(os.Stderr, "qubicle-gateway", err.Error())
		os.Exit(failure.Status(err, status))
	}
}
