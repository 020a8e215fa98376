package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"qubicle/dom0/desktop"
	"qubicle/dom0/prompt"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
)

func serve(args []string) error {
	if len(args) != 1 || args[0] != approve.Service {
		return errors.New("the only service is " + approve.Service)
	}
	call, err := qrexec.Incoming(approve.Service)
	if err != nil {
		return err
	}
	// In dom0 a service inherits the environment of qubesd, which has no desktop.
	for name, value := range map[string]string{"DISPLAY": ":0", "XDG_RUNTIME_DIR": fmt.Sprintf("/run/user/%d", os.Getuid())} {
		if os.Getenv(name) == "" {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	if err != nil {
		return err
	}
	conn, err := qrexec.Stdio()
	if err != nil {
		return err
	}
	return prompt.Serve(context.Background(), call, conn, desktop.Show)
}
