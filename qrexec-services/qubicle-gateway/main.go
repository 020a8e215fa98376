// Qubicle-gateway is a guest's only way to the network. It runs in the qube that holds the API keys,
// or outside Qubes OS as a confined child of qubicle.
package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/gatewayproto"
)

const help = `Usage:
  qubicle-gateway log [--json]            print the audit log
  qubicle-gateway login [PROFILE]         log in to ChatGPT, for Codex
  qubicle-gateway serve qubicle.Gateway   serve one qrexec call
`

func main() {
	var err error
	status := 1
	command, argument, _ := strings.Cut(strings.Join(os.Args[1:], " "), " ")
	switch {
	case command == "serve" && argument == gatewayproto.Service.Name:
		status, err = failure.Internal, serve()
	case command == gatewayproto.LocalCommand:
		err = serveLocal(argument)
	case command == "login":
		err = login(cmp.Or(argument, config.DefaultProfile))
	case command == "log" && (argument == "" || argument == "--json"):
		err = audit.Print(os.Stdout, os.Stderr, "qubicle-gateway", "", argument != "")
	case command == "--version":
		fmt.Println("qubicle-gateway version", version.Version)
	case command == "--help" || command == "-h" || command == "help":
		fmt.Print(help)
	default:
		fmt.Fprint(os.Stderr, help)
		os.Exit(2)
	}
	if err != nil {
		failure.Print(os.Stderr, "qubicle-gateway", err.Error())
		os.Exit(failure.Status(err, status))
	}
}
