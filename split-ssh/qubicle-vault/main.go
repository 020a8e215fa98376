// Qubicle-vault serves signatures from a networkless qube.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/qrexec"
	"qubicle/split-ssh/vault"
	"qubicle/split-ssh/vaultconfig"
)

const usage = `Usage:
  qubicle-vault keys [--profile NAME] [--json]   list the keys, each with a rule to paste
  qubicle-vault log [--json]                     print the audit log
  qubicle-vault serve SERVICE                    serve one qrexec call: qubicle.Sign or qubicle.SshAgent
`

func main() {
	var err error
	switch line := strings.Join(os.Args[1:], " "); {
	case line == "serve "+vault.SignService.Name || line == "serve "+vault.AgentService:
		err = serve(os.Args[2])
		if err != nil {
			err = failure.WithStatus(failure.Status(err, failure.Internal), err)
		}
	case strings.HasPrefix(line+" ", "keys "):
		err = keys(os.Args[2:])
	case line == "log" || line == "log --json":
		err = audit.Print(os.Stdout, os.Stderr, "qubicle-vault", "", line != "log")
	case line == "--version":
		fmt.Println("qubicle-vault version", version.Version)
	case line == "--help" || line == "-h" || line == "help":
		fmt.Print(usage)
	default:
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	if err != nil {
		printError(err.Error())
		os.Exit(failure.Status(err, 1))
	}
}

// printError writes to stderr, which qrexec hands to the caller.
func printError(message string) { failure.Print(os.Stderr, "qubicle-vault", message) }

func serve(service string) error {
	call, err := qrexec.Incoming(service)
	if err != nil {
		return err
	}
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	v := &vault.Vault{Client: call.Source, Ask: asker.InDom0, Log: audit.Log{}.With("source", call.Source)}
	slot, refusal := acceptCall(call, v)
	if err := v.Log.Decide("call", refusal, "service", service, "profile", call.Argument); err != nil {
		if errors.Is(refusal, errConfig) {
			err = errConfig // the details are in the log, and the caller may not see them
		}
		if service == vault.SignService.Name {
			_ = vault.SignService.Refuse(conn, err) // main also prints it to stderr
		}
		return failure.WithStatus(failure.Refused, err)
	}
	defer slot.Close()
	if service == vault.SignService.Name {
		return v.ServeSign(context.Background(), conn)
	}
	return v.ServeAgent(context.Background(), conn, printError)
}

var errConfig = errors.New("the vault has no such profile, or its configuration has a mistake: run qubicle-vault keys there")

func acceptCall(call qrexec.Call, v *vault.Vault) (slot io.Closer, err error) {
	v.Profile, err = vaultconfig.Load(call.Argument)
	if err != nil {
		return nil, errors.Join(err, errConfig)
	}
	if !v.Profile.Vault.AllowNetwork {
		devices, err := os.ReadFile("/proc/net/dev")
		if err != nil || strings.Count(string(devices), ":") > 1 { // one line is for loopback
			return nil, failure.Hint(errors.New("the vault has a network device, and so will not serve"),
				"qvm-prefs VAULT netvm '' in dom0, or set allow_network = true in the profile's vault table")
		}
	}
	return call.TakeSlot(int(v.Profile.Vault.MaxCalls))
}
