package main

import (
	"context"
	"fmt"
	"os"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/gateway"
)

// login gives the profile's gateway a ChatGPT login.
func login(profileName string) error {
	profile, err := config.LoadProfile(profileName)
	if err != nil {
		return err
	}
	g, err := gateway.New(profile, os.Getenv)
	if err != nil {
		return err
	}
	if g.Login() == nil {
		return failure.Hint(fmt.Errorf("the profile %s uses no login", profile.Name),
			`in %s, add login = "chatgpt" under [profile.%s.gateway.api.openai]`, profile.File().Path, profile.Name)
	}
	err = g.Login().Create(context.Background(), func(page, untrustedCode string) {
		fmt.Printf("Open %s and enter the code %s\n", page, untrusted.Line(untrustedCode))
	})
	if err == nil {
		failure.Print(os.Stderr, "qubicle-gateway", "logged in; to log out, delete "+g.Login().Path())
	}
	return err
}
